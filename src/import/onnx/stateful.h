#pragma once

#include "import/onnx/import.h"

namespace planish::importer::onnx {

/// Imports a decoder with its KV cache as state of the session. Each output that only appends rows to an input, as
/// `present` does to `past`, leaves the interface together with that input, and the batch becomes 1. Throws UserError
/// if there is no such pair.
graph::GraphPtr import_stateful(const io::onnx::ModelProto& model, const InputShapes& shapes);

}  // namespace planish::importer::onnx
