#pragma once

#include <unordered_map>

#include "import/onnx/item.h"
#include "io/tensors/onnx_model.h"

namespace planish::importer::onnx {

inline constexpr int kDeepestScope = 100;

/// The nodes that `outputs` depend on, each after the nodes that it reads.
std::vector<const io::onnx::NodeProto*> needed_nodes(const std::vector<io::onnx::NodeProto>& nodes,
                                                     const std::vector<std::string>& outputs);
std::vector<std::string> names_of(const std::vector<io::onnx::ValueInfo>& values);
/// The node's operator as a key of Importers: with its domain in front, unless that is the standard one.
std::string qualified_name(const io::onnx::NodeProto& node);
/// The model's own definition of an operator, if it has one.
const io::onnx::FunctionProto* find_function(const io::onnx::ModelProto& model, const io::onnx::NodeProto& node);
/// A name for the node in messages and profiles, even if its exporter gave it none.
std::string label_of(const io::onnx::NodeProto& node);

/// The names of one ONNX graph or function while it is imported.
class Scope {
 public:
  Scope(const io::onnx::ModelProto& model, graph::Graph& graph);

  graph::Graph& graph() const { return graph_; }
  /// The iteration numbers of the loops around this scope.
  const Shape& iterations() const { return iterations_; }

  /// A new number for a stream of random bits, unique within the model.
  std::int64_t new_stream() { return outer_ ? outer_->new_stream() : streams_++; }

  /// Imports `source` with these items for its first inputs, and returns its outputs.
  Items import_graph(const io::onnx::GraphProto& source, const std::vector<std::string>& names, const Items& inputs);
  /// The same for a subgraph, which sees this scope's names. Its nodes go into `region`, or else among this scope's.
  Items import_subgraph(const io::onnx::GraphProto& source, const Items& inputs, ops::Region* region = nullptr,
                        const std::optional<Dim>& iteration = {});

  /// The model's inputs whose elements `value` depends on.
  std::set<std::string> inputs_behind(Value value) const;

 private:
  Scope(Scope& outer, ops::Region* region);

  void add(const io::onnx::NodeProto& node);
  Items call_importer(const io::onnx::NodeProto& node, const Items& inputs);
  Items call_function(const io::onnx::FunctionProto& function, const io::onnx::NodeProto& node, const Items& inputs);
  Items run(const std::vector<io::onnx::NodeProto>& nodes, const std::vector<std::string>& outputs);
  Item find(const std::string& name);

  const io::onnx::ModelProto& model_;
  graph::Graph& graph_;
  Scope* outer_ = nullptr;
  ops::Region* region_ = nullptr;
  bool sees_outer_ = true;
  std::map<std::string, std::int64_t> opsets_;  ///< By domain, of which the standard one is empty.
  int depth_ = 0;
  std::int64_t streams_ = 0;
  std::string prefix_;  ///< Goes in front of the labels of this scope's nodes.
  Shape iterations_;
  std::unordered_map<std::string, const io::onnx::TensorProto*> initializers_;
  std::unordered_map<std::string, Item> items_;
  std::unordered_map<std::string, std::string> left_out_;
};

}  // namespace planish::importer::onnx
