find_package(ZLIB REQUIRED)
planish_library(io PUBLIC planish_base PRIVATE nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB)
target_compile_definitions(planish_io PRIVATE ZLIB_CONST)

# Pictures and downloads. libcurl is loaded on first use, so only its headers are needed here.
find_package(PkgConfig REQUIRED)
find_package(CURL REQUIRED)
pkg_check_modules(STB REQUIRED IMPORTED_TARGET stb)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libturbojpeg)
pkg_check_modules(MD REQUIRED IMPORTED_TARGET libmd)
target_link_libraries(planish_io PRIVATE PkgConfig::STB PkgConfig::JPEG PkgConfig::MD ${CMAKE_DL_LIBS})
target_include_directories(planish_io SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${CMAKE_CURRENT_BINARY_DIR})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS media/imagenet_classes.txt)
file(READ media/imagenet_classes.txt imagenet_classes)
file(CONFIGURE OUTPUT imagenet_classes.inc CONTENT [[R"text(@imagenet_classes@)text"]] @ONLY)
