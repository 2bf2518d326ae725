find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(planish ${sources})
planish_compile_as(planish program)
planish_group_by_folder(planish)
target_compile_definitions(planish PRIVATE PLANISH_VERSION="${PROJECT_VERSION}")
# The public API comes as objects and not as libplanish, since verify, tune and conform need what that library hides.
target_link_libraries(planish PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json planish_api planish_import
  planish_module planish_tasks planish_verify PkgConfig::EDIT)
