foreach(program make_bundle check_bundle)
  add_executable(${program} ${program}.cpp)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  planish_test_code(${program})
endforeach()
target_compile_definitions(make_bundle PRIVATE PLANISH_NVRTC="${PLANISH_NVRTC}")
target_link_libraries(make_bundle PRIVATE planish_gpu_cases)

# Archives by their files, so that they bring neither LLVM nor the other shared libraries.
foreach(name gpu_cases test_support verify driver kernels passes import ir io run target base runtime_core)
  target_link_libraries(check_bundle PRIVATE $<TARGET_FILE:planish_${name}>)
  add_dependencies(check_bundle planish_${name})
endforeach()
target_include_directories(check_bundle PRIVATE $<TARGET_PROPERTY:planish_gpu_cases,INTERFACE_INCLUDE_DIRECTORIES>)
find_library(PLANISH_STATIC_ZLIB libz.a REQUIRED)
target_link_libraries(check_bundle PRIVATE fmt::fmt ${PLANISH_STATIC_ZLIB})
target_link_options(check_bundle PRIVATE -Wl,--gc-sections -s)

# What a bundle holds beside the libraries.
set(kit ${CMAKE_CURRENT_BINARY_DIR}/kit)
set_target_properties(check_bundle PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${kit} BUILD_RPATH "$ORIGIN")
add_custom_command(TARGET check_bundle POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_SONAME_FILE:fmt::fmt> ${kit})
configure_file(run.sh ${kit}/run.sh COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/bench/gpu_peer.py ${kit}/gpu_peer.py COPYONLY)
