add_library(planish_bundled_cases STATIC cases.cpp llama.cpp)
planish_test_code(planish_bundled_cases)
target_link_libraries(planish_bundled_cases PUBLIC planish_gpu_cases)

add_executable(make_bundle make_bundle.cpp)
add_executable(check_bundle check_bundle.cpp checks.cpp runner.cpp timings.cpp)
foreach(program make_bundle check_bundle)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  planish_test_code(${program})
endforeach()
target_compile_definitions(make_bundle PRIVATE PLANISH_NVRTC="${PLANISH_NVRTC}")
target_link_libraries(make_bundle PRIVATE planish_bundled_cases)

# Archives by their files, so that they bring neither LLVM nor the other shared libraries.
foreach(name bundled_cases gpu_cases test_support verify driver codegen kernels passes import text ir io run target
    base runtime_core)
  target_link_libraries(check_bundle PRIVATE $<TARGET_FILE:planish_${name}>)
  add_dependencies(check_bundle planish_${name})
endforeach()
target_include_directories(check_bundle PRIVATE $<TARGET_PROPERTY:planish_gpu_cases,INTERFACE_INCLUDE_DIRECTORIES>)
find_library(PLANISH_STATIC_ZLIB libz.a REQUIRED)
target_link_libraries(check_bundle PRIVATE planish_runtime fmt::fmt ${PLANISH_STATIC_ZLIB})
target_link_options(check_bundle PRIVATE -Wl,--gc-sections -s)

# What a bundle holds beside the cases.
set(kit ${CMAKE_CURRENT_BINARY_DIR}/kit)
set_target_properties(check_bundle PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${kit}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
add_custom_command(TARGET check_bundle POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy
  $<TARGET_SONAME_FILE:fmt::fmt> $<TARGET_SONAME_FILE:planish_runtime> ${kit})
foreach(script run.sh run.py with_pytorch.py ${PROJECT_SOURCE_DIR}/bench/gpu_peer.py)
  cmake_path(GET script FILENAME name)
  configure_file(${script} ${kit}/${name} COPYONLY)
endforeach()
