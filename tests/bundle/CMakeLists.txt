foreach(program make_bundle check_bundle)
  add_executable(${program} ${program}.cpp)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE planish_gpu_cases)
endforeach()
target_compile_definitions(make_bundle PRIVATE PLANISH_NVRTC="${PLANISH_NVRTC}")
# It calls nothing of LLVM or of the downloader, so those drop out.
target_link_options(check_bundle PRIVATE -static-libstdc++ -static-libgcc -Wl,--as-needed,--gc-sections -s)
