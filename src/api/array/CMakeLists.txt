find_package(PkgConfig REQUIRED)
pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy-contrib)
planish_objects(array planish_driver planish_import planish_runtime_core PkgConfig::HIGHWAY)
