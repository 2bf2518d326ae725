// Planish's parameter files, with their directories.
#include "fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace planish::io;
  return planish::fuzz::exercise(data, size, {looks_like_parameter_file});
}
