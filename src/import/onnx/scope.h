#pragma once

#include <unordered_map>

#include "import/onnx/item.h"
#include "io/tensors/onnx_model.h"

namespace planish::importer::onnx {

inline constexpr int kDeepestScope = 100;

/// The nodes that these names need, each after those it reads.
std::vector<const io::onnx::Node*> needed_nodes(const std::vector<io::onnx::Node>& nodes,
                                                const std::vector<std::string>& outputs);
std::vector<std::string> names_of(const std::vector<io::onnx::ValueInfo>& values);
/// As Importers has it.
std::string qualified_name(const io::onnx::Node& node);
/// The model's own definition of an operator, if it has one.
const io::onnx::Function* find_function(const io::onnx::Model& model, const io::onnx::Node& node);
/// Exporters often leave nodes unnamed.
std::string label_of(const io::onnx::Node& node);

/// The names of one ONNX graph or function while it is imported.
class Scope {
 public:
  Scope(const io::onnx::Model& model, graph::Graph& graph);

  graph::Graph& graph() const { return graph_; }
  /// The numbers of the loops' iterations that this is in.
  const Shape& iterations() const { return iterations_; }

  /// A number that no other caller gets while the model is imported.
  std::int64_t new_stream() { return outer_ ? outer_->new_stream() : streams_++; }

  /// Imports `source` with these items for its first inputs, and returns its outputs.
  Items import_graph(const io::onnx::Graph& source, const std::vector<std::string>& names, const Items& inputs);
  /// The same for a subgraph, which sees this scope's names. Its nodes go into `region`, or else among this scope's.
  Items import_subgraph(const io::onnx::Graph& source, const Items& inputs, ops::Region* region = nullptr,
                        const std::optional<Dim>& iteration = {});

  /// The model's inputs whose elements `value` depends on.
  std::set<std::string> inputs_behind(Value value) const;

 private:
  Scope(Scope& outer, ops::Region* region);

  void add(const io::onnx::Node& node);
  Items call_importer(const io::onnx::Node& node, const Items& inputs);
  Items call_function(const io::onnx::Function& function, const io::onnx::Node& node, const Items& inputs);
  Items run(const std::vector<io::onnx::Node>& nodes, const std::vector<std::string>& outputs);
  Item find(const std::string& name);

  const io::onnx::Model& model_;
  graph::Graph& graph_;
  Scope* outer_ = nullptr;
  ops::Region* region_ = nullptr;
  bool sees_outer_ = true;
  std::map<std::string, std::int64_t> opsets_;  ///< By domain, of which the standard one is empty.
  int depth_ = 0;
  std::int64_t streams_ = 0;
  std::string prefix_;  ///< Of labels.
  Shape iterations_;
  std::unordered_map<std::string, const io::onnx::Constant*> initializers_;
  std::unordered_map<std::string, Item> items_;
  std::unordered_map<std::string, std::string> left_out_;
};

}  // namespace planish::importer::onnx
