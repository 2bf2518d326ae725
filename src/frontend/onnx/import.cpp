#include "frontend/onnx/import.h"

#include <unordered_map>

#include "base/text.h"
#include "frontend/onnx/call.h"

namespace planish::frontend::onnx {

namespace file = formats::onnx;

namespace {

/// Before it, broadcasting followed other rules.
constexpr std::int64_t kOldestOpset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

const Importers& importers() {
  static const Importers kImporters = [] {
    Importers all;
    add_elementwise_importers(all);
    add_shape_importers(all);
    add_network_importers(all);
    return all;
  }();
  return kImporters;
}

/// Exporters often leave nodes unnamed.
std::string label_of(const file::Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

/// The nodes that the outputs need, each after those it reads. Files are meant to be in such an order, but editing
/// tools often leave them otherwise.
std::vector<const file::Node*> needed_nodes(const file::Graph& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  std::vector<bool> seen(graph.nodes.size());
  std::vector<std::pair<std::size_t, std::size_t>> path;  // A node, and how many of its inputs have been followed.
  const auto follow = [&](const std::string& name) {
    const auto producer = producers.find(name);
    if (producer == producers.end() || seen[producer->second]) return;
    seen[producer->second] = true;
    path.emplace_back(producer->second, 0);
  };
  std::vector<const file::Node*> order;
  bool file_order_works = true;
  for (const file::ValueInfo& output : graph.outputs) {
    for (follow(output.name); !path.empty();) {
      const auto [number, followed] = path.back();
      const file::Node& node = graph.nodes[number];
      if (followed == node.inputs.size()) {
        order.push_back(&node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(node.inputs[followed]);
      file_order_works &= producer == producers.end() || producer->second < number;
      ++path.back().second;
      follow(node.inputs[followed]);
    }
  }
  // The author's order tends to keep the fewest tensors alive.
  if (file_order_works) std::ranges::sort(order);
  return order;
}

std::int64_t standard_opset(const file::Model& model) {
  const auto found = std::ranges::find_if(model.opset_imports, is_standard, &file::OpsetImport::domain);
  if (found == model.opset_imports.end()) throw UserError("the model does not say which ONNX opset it uses");
  if (found->version < kOldestOpset) {
    throw UserError("the model uses opset {}; export or convert it to opset {} or newer", found->version, kOldestOpset);
  }
  return found->version;
}

void refuse_unsupported(const file::Model& model) {
  std::string list;
  for (const auto& [type, nodes] : unsupported_operators(model)) list += fmt::format("\n  {}: {}", type, join(nodes));
  if (!list.empty()) throw UserError("the model uses operators that are not supported (operator: nodes):{}", list);
}

class GraphImporter {
 public:
  GraphImporter(const file::Model& model, graph::Graph& graph) : graph_(graph), opset_(standard_opset(model)) {
    for (const file::Constant& initializer : model.graph.initializers) initializers_[initializer.name] = &initializer;
    for (const auto& [name, value] : graph.inputs()) values_[name] = value;
  }

  void add(const file::Node& node) {
    graph_.label = label_of(node);
    try {
      Values inputs;
      for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Value() : find(name));
      const Values results = importers().at(node.op_type)({graph_, node, inputs, opset_});
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (i < results.size()) {
          values_[node.outputs[i]] = results[i];
        } else {
          left_out_[node.outputs[i]] = fmt::format("output {} of {}", i, node.op_type);
        }
      }
    } catch (const UserError& error) {
      throw UserError("node '{}' ({}): {}", graph_.label, node.op_type, error.what());
    }
  }

  Value find(const std::string& name) {
    if (const auto known = values_.find(name); known != values_.end()) return known->second;
    if (left_out_.contains(name)) throw UserError("'{}' is {}, which is not supported", name, left_out_.at(name));
    const auto initializer = initializers_.find(name);
    if (initializer == initializers_.end()) throw UserError("'{}' is used, but nothing before defines it", name);
    const DType dtype = checked_dtype(initializer->second->element_type);
    const formats::LazyTensor tensor = initializer->second->open();
    // Integers and lone numbers are structure: shapes, axes, the limits of a clip.
    const bool is_weight = is_float(dtype) && element_count(tensor.shape()) > 1;
    return values_[name] = is_weight
                               ? ops::parameter(graph_, name, dtype, tensor.shape(), [tensor] { return tensor.load(); })
                               : ops::constant(graph_, tensor.load());
  }

 private:
  graph::Graph& graph_;
  std::int64_t opset_;
  std::unordered_map<std::string, const file::Constant*> initializers_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, std::string> left_out_;
};

/// Gives each distinct name in a file a distinct identifier.
class SizeNames {
 public:
  Dim of(const file::Dimension& dimension, const std::string& input, std::size_t axis) {
    if (dimension.value && *dimension.value >= 0) return *dimension.value;
    const bool is_named = !dimension.name.empty() && dimension.name != "?";
    if (is_named && by_name_.contains(dimension.name)) return by_name_.at(dimension.name);
    std::string identifier = c_identifier(is_named ? dimension.name : fmt::format("{}_{}", input, axis));
    while (!taken_.insert(identifier).second) identifier += '_';
    return by_name_[dimension.name] = Dim::symbol(identifier);
  }

 private:
  std::map<std::string, Dim> by_name_;
  std::set<std::string> taken_;
};

}  // namespace

std::map<std::string, std::vector<std::string>> unsupported_operators(const file::Model& model) {
  std::map<std::string, std::vector<std::string>> unsupported;
  const std::vector<const file::Node*> needed = needed_nodes(model.graph);
  for (const file::Node* node : needed) {
    if (is_standard(node->domain) && importers().contains(node->op_type)) continue;
    unsupported[is_standard(node->domain) ? node->op_type : node->domain + "." + node->op_type].push_back(
        label_of(*node));
  }
  return unsupported;
}

std::vector<DeclaredInput> declared_inputs(const file::Model& model) {
  // Old files list their weights among the inputs.
  std::set<std::string_view> defined;
  for (const file::Constant& initializer : model.graph.initializers) defined.insert(initializer.name);
  SizeNames names;
  std::vector<DeclaredInput> inputs;
  for (const auto& [name, type] : model.graph.inputs) {
    if (!defined.insert(name).second) continue;
    if (type.kind != file::Type::Kind::tensor)
      throw UserError("input '{}' is not a tensor, which is not supported", name);
    inputs.push_back({name, checked_dtype(type.element_type)});
    if (!type.shape) continue;
    Shape& shape = inputs.back().shape.emplace();
    for (const file::Dimension& dimension : *type.shape) shape.push_back(names.of(dimension, name, shape.size()));
  }
  return inputs;
}

graph::GraphPtr import_model(const file::Model& model, const InputShapes& shapes) {
  refuse_unsupported(model);
  if (model.graph.outputs.empty()) throw UserError("the model has no outputs");
  auto graph = std::make_unique<graph::Graph>();
  add_inputs(*graph, declared_inputs(model), shapes);
  GraphImporter importer(model, *graph);
  for (const file::Node* node : needed_nodes(model.graph)) importer.add(*node);
  for (const file::ValueInfo& output : model.graph.outputs) graph->add_output(output.name, importer.find(output.name));
  return graph;
}

}  // namespace planish::frontend::onnx
