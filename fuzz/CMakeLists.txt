# One libFuzzer program for each *_fuzzer.cpp. Only the fuzz preset builds them.
add_library(fuzz_harness STATIC EXCLUDE_FROM_ALL harness.cpp packed_folder.cpp protobuf_mutator.cpp)
target_link_libraries(fuzz_harness PUBLIC planish_io)
add_custom_target(fuzzers)

file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE fuzz_harness)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer -Wl,--gc-sections)
  add_dependencies(fuzzers ${name})
endforeach()

target_link_libraries(model_fuzzer PRIVATE planish_import)
target_link_libraries(onnx_fuzzer PRIVATE planish_import)
target_link_libraries(template_fuzzer PRIVATE planish_text)
target_link_libraries(tokenizer_fuzzer PRIVATE planish_import nlohmann_json::nlohmann_json)
target_link_libraries(tosa_fuzzer PRIVATE planish_tosa nlohmann_json::nlohmann_json)
