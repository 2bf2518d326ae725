#pragma once

#include "formats/onnx_model.h"
#include "frontend/input_shapes.h"

namespace planish::frontend::onnx {

/// The names of the nodes that the outputs need and that have no importer, by operator.
std::map<std::string, std::vector<std::string>> unsupported_operators(const formats::onnx::Model& model);

/// With names made into identifiers, and a name made up for each size that has none.
std::vector<DeclaredInput> declared_inputs(const formats::onnx::Model& model);

/// Throws UserError that lists every unsupported operator, or names the node that is at fault.
graph::GraphPtr import_model(const formats::onnx::Model& model, const InputShapes& shapes);

}  // namespace planish::frontend::onnx
