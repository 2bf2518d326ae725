// An ONNX file's tensors around an import: replacing some before it, and finding which the importer built in.
#pragma once

#include <memory>

#include "io/tensors/onnx_model.h"
#include "io/tensors/tensor_file.h"
#include "ir/graph/graph.h"

namespace planish::importer::onnx {

/// Puts `weights` in place of the main graph's initialisers of the same names, and returns those that have other names.
/// Throws UserError for one of another type or shape.
io::TensorFile replace_initializers(io::onnx::ModelProto& model, const io::TensorFile& weights);

/// Notes which of a model's tensors are read while it is imported. The importer reads a tensor only to build its
/// values into the graph, since it leaves weights to be loaded later.
class TensorReads {
 public:
  explicit TensorReads(io::onnx::ModelProto& model);

  /// As ModelGraph::fixed_tensors, once `graph` has been imported.
  std::map<std::string, std::string> fixed_tensors(const graph::Graph& graph);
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
  std::string text_;
};

}  // namespace planish::importer::onnx
