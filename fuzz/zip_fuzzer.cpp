// Zip archives: npz, and PyTorch checkpoints since 1.6.
#include "fuzz/harness.h"
#include "io/tensors/zip.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace planish::io;
  return planish::fuzz::exercise(data, size, {looks_like_zip});
}
