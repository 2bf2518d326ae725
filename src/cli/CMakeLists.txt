find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(planish ${sources})
planish_join_folders(planish)
target_compile_definitions(planish PRIVATE PLANISH_VERSION="${PROJECT_VERSION}")
target_link_libraries(planish PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json planish_frontend planish_language
  planish_verify PkgConfig::EDIT)
