// An ONNX file's tensors around an import: replacing some before it, and finding which the importer built in.
#pragma once

#include <memory>

#include "io/tensors/onnx_initializers.h"
#include "io/tensors/tensor_file.h"
#include "ir/graph/graph.h"

namespace planish::importer::onnx {

/// Puts `weights` in place of the initialisers and `Constant` nodes of the same names, and returns those that have
/// other names. If `weights` were read from an ONNX model, its `Constant` nodes count too. Throws UserError for a
/// tensor of another type or shape.
io::TensorFile replace_tensors(io::onnx::ModelProto& model, const io::TensorFile& weights);

/// As ModelGraph::narrow_types.
std::map<std::string, std::string> narrow_types(io::onnx::ModelProto& model);

/// Notes which of a model's tensors are read while it is imported. The importer reads a tensor only to build its
/// values into the graph, since it leaves weights to be loaded later. It also gives each tensor the name under
/// which it is read from the file, which becomes that of its weight.
class TensorReads {
 public:
  explicit TensorReads(io::onnx::ModelProto& model);

  /// As ModelGraph::fixed_tensors, once `graph` has been imported.
  std::map<std::string, std::string> fixed_tensors(const graph::Graph& graph);
  /// As ModelGraph::constant_nodes, once the model has been imported.
  std::vector<std::string> constant_nodes() const;
  /// A text that differs between two models unless they differ only in the values of tensors that were not read.
  /// Libraries store its hash, so its form never changes.
  std::string structure();

 private:
  struct Watched;

  void watch(io::onnx::TensorProto& tensor, bool is_initializer);
  void watch(io::onnx::GraphProto& graph);
  void watch(std::vector<io::onnx::NodeProto>& nodes);
  void watch(std::vector<io::onnx::Attribute>& attributes);

  std::vector<std::shared_ptr<Watched>> tensors_;
  std::map<const io::onnx::TensorProto*, io::onnx::ModelTensor> named_;
  std::map<std::string, std::string> lists_;  ///< The hashes of long `value_floats`, which have no tensor to watch.
  std::string text_;
};

}  // namespace planish::importer::onnx
