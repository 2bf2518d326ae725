// ONNX models and lone tensors, and then the importer, up to a graph.
#include "fuzz/harness.h"
#include "fuzz/protobuf_mutator.h"
#include "import/onnx/import.h"
#include "ir/graph/work_limit.h"

using namespace planish;

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  return fuzz::mutate_protobuf(data, size, room, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (fuzz::exercise(data, size, {io::looks_like_onnx_model, io::looks_like_onnx_tensor}) != 0) return -1;
  try {
    // Far below the product's, so that a timeout or a large allocation means that some work is not counted.
    const graph::WorkLimit limit(3000, 1 << 16);
    const io::Source source("input", Buffer(std::as_bytes(std::span(data, size)), nullptr));
    verify(*importer::onnx::import_model(io::read_onnx_model(source, "", true), {}).graph);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
