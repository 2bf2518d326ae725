#pragma once

#include "import/input_shapes.h"
#include "io/tensors/onnx_model.h"

namespace planish::importer::onnx {

/// The names of the nodes that the outputs need and that have no importer, by operator.
std::map<std::string, std::vector<std::string>> unsupported_operators(const io::onnx::ModelProto& model);

/// The operator of each node by its label, in subgraphs too. Where nodes share a name, their operators are joined by
/// "|".
std::map<std::string, std::string> operator_types(const io::onnx::ModelProto& model);

/// The inputs that a caller must give. Old files also list their weights as inputs, and those are left out.
std::vector<io::onnx::ValueInfo> true_inputs(const io::onnx::ModelProto& model);

/// What is known of the inputs beyond what the file says.
struct Specialisation {
  InputShapes shapes;
  std::map<std::string, HostTensor> values = {};
  std::map<std::string, std::size_t> ranks = {};  ///< The ranks of tensors, or of the tensors in sequences.
  std::set<std::string> empty = {};               ///< Sequences without a tensor.
  std::set<std::string> absent = {};              ///< Optionals without a value.
  std::set<std::string> reserved = {};            ///< Names that a size of the file must not get.
};

/// A sequence NAME crosses the library's boundary as two tensors: NAME has all elements end to end, and NAME.shapes a
/// row for each tensor. An optional output is followed by the bool NAME.present.
constexpr std::string_view kShapesSuffix = ".shapes";
constexpr std::string_view kPresentSuffix = ".present";

struct Imported {
  struct Output {
    int element_type;
    bool is_sequence;
    bool is_optional;
  };

  graph::GraphPtr graph;
  std::vector<Output> outputs;  ///< One for each output of the file.
};

/// Throws UserError that lists every unsupported operator, or names the node that is at fault.
Imported import_model(const io::onnx::ModelProto& model, const Specialisation& known);

/// Imports a decoder with its KV cache as state of the session. Each output that only appends rows to an input, as
/// `present` does to `past`, leaves the interface together with that input, and the batch becomes 1. Throws UserError
/// if there is no such pair.
graph::GraphPtr import_stateful(const io::onnx::ModelProto& model, const InputShapes& shapes);

}  // namespace planish::importer::onnx
