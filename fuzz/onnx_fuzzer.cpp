// ONNX models and lone tensors.
#include "formats/onnx_model.h"
#include "fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace planish::formats;
  return planish::fuzz::exercise(data, size, {looks_like_onnx_model, looks_like_onnx_tensor});
}
