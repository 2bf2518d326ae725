#include "import/onnx/import.h"

#include "base/fork.h"
#include "base/text.h"
#include "base/usage.h"
#include "import/onnx/call.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"
#include "ir/graph/work_limit.h"

namespace planish::importer::onnx {

namespace file = io::onnx;
using Kind = file::TypeProto::Kind;

namespace {

using NodesByOperator = std::map<std::string, std::vector<std::string>>;

void find_unsupported(const file::ModelProto& model, const std::vector<file::NodeProto>& nodes,
                      const std::vector<std::string>& outputs, std::set<const file::FunctionProto*>& seen,
                      NodesByOperator& found, int depth = 0) {
  if (depth > kDeepestScope) return;  // The import will refuse it.
  for (const file::NodeProto* node : needed_nodes(nodes, outputs)) {
    const file::FunctionProto* function = find_function(model, *node);
    if (function && seen.insert(function).second)
      find_unsupported(model, function->nodes, function->outputs, seen, found, depth + 1);
    if (!function && !importers().contains(qualified_name(*node)))
      found[qualified_name(*node)].push_back(label_of(*node));
    for (const file::Attribute& attribute : node->attributes) {
      for (const file::GraphProto& graph : attribute.graphs)
        find_unsupported(model, graph.nodes, names_of(graph.outputs), seen, found, depth + 1);
    }
  }
}

void collect_operators(const std::vector<file::NodeProto>& nodes, std::map<std::string, std::set<std::string>>& found) {
  for (const file::NodeProto& node : nodes) {
    if (node.op_type != "Constant") found[label_of(node)].insert(node.op_type);
    for (const file::Attribute& attribute : node.attributes) {
      for (const file::GraphProto& graph : attribute.graphs) collect_operators(graph.nodes, found);
    }
  }
}

std::int64_t count_nodes(const std::vector<file::NodeProto>& nodes) {
  std::int64_t count = std::ssize(nodes);
  for (const file::NodeProto& node : nodes) {
    for (const file::Attribute& attribute : node.attributes) {
      for (const file::GraphProto& graph : attribute.graphs) count += count_nodes(graph.nodes);
    }
  }
  return count;
}

/// A limit on the size of the imported graph. Most operators become a few nodes, and the largest some hundreds.
std::int64_t most_nodes(const file::ModelProto& model) {
  constexpr std::int64_t kForAnyModel = 100'000;
  constexpr std::int64_t kForEachNode = 1000;
  std::int64_t count = count_nodes(model.graph.nodes);
  for (const file::FunctionProto& function : model.functions) count += count_nodes(function.nodes);
  return kForAnyModel + kForEachNode * count;
}

/// Gives each distinct name of a size in the file a distinct C identifier.
class SizeNames {
 public:
  explicit SizeNames(std::set<std::string> reserved) : taken_(std::move(reserved)) {}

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

/// The type of the tensor inside any optional and sequence.
struct Contents {
  const file::TypeProto* tensor;
  bool is_optional = false;
  bool is_sequence = false;
};

Contents contents_of(const file::ValueInfo& input) {
  Contents contents{&input.type};
  const auto unwrap = [&](Kind kind) {
    const bool wraps = contents.tensor->kind == kind && !contents.tensor->contained.empty();
    if (wraps) contents.tensor = contents.tensor->contained.data();
    return wraps;
  };
  contents.is_optional = unwrap(Kind::optional);
  contents.is_sequence = unwrap(Kind::sequence);
  if (contents.tensor->kind == Kind::tensor) return contents;
  throw UserError("input '{}' is neither a tensor nor a sequence of tensors, which is not supported", input.name);
}

class InputImporter {
 public:
  InputImporter(graph::Graph& graph, const Specialisation& known)
      : graph_(graph), known_(known), names_(known.reserved) {}

  Items import(const std::vector<file::ValueInfo>& inputs) {
    for (const file::ValueInfo& input : inputs) {
      try {
        declare(input.name, contents_of(input));
      } catch (const NeedsInputs&) {
        throw;
      } catch (const UserError& error) {
        throw UserError("input '{}': {}", input.name, error.what());
      }
    }
    add_inputs(graph_, declared_, known_.shapes);
    next_ = graph_.inputs().begin();
    Items items(inputs.size());
    std::ranges::transform(inputs, items.begin(),
                           [&](const file::ValueInfo& input) { return assemble(input.name, contents_of(input)); });
    return items;
  }

 private:
  bool needs_no_tensor(const std::string& name) const {
    return known_.values.contains(name) || known_.empty.contains(name) || known_.absent.contains(name);
  }

  void declare(const std::string& name, const Contents& contents) {
    const ElementType dtype = storage_type(contents.tensor->element_type);
    if (needs_no_tensor(name)) return;
    std::optional<std::vector<file::Dimension>> sizes = contents.tensor->shape;
    const auto rank = known_.ranks.find(name);
    if (rank != known_.ranks.end() && (!sizes || contents.is_sequence)) sizes.emplace(rank->second);
    if (!sizes && (contents.is_sequence || !known_.shapes.contains(name))) {
      throw NeedsInputs(fmt::format("the model does not say what shape '{}' has; give it, as in {}", name,
                                    example_shape_option(name)),
                        {}, false);
    }
    if (contents.is_sequence) {
      declared_.push_back({name, dtype, Shape{names_.of({}, name, 0)}});
      declared_.push_back(
          {name + std::string(kShapesSuffix), ElementType::i64, Shape{names_.of({}, name, 1), std::ssize(*sizes)}});
      return;
    }
    declared_.push_back({name, dtype});
    if (!sizes) return;
    Shape& shape = declared_.back().shape.emplace();
    for (const file::Dimension& size : *sizes) shape.push_back(names_.of(size, name, shape.size()));
  }

  Sequence next_sequence() {
    const Value elements = next_++->value;
    const Value shapes = next_++->value;
    const Value counts = ops::flatten(ops::reduce(graph::Reduction::product, shapes, {1}));
    const Value fits = ops::equal(ops::reshape(ops::sum(counts, {0}), {}), ops::size_as(graph_, elements.dim(0)));
    ops::check(fits & ops::all(ops::less(-1, shapes)), "a sequence's shapes must add up to its elements");
    return {elements, ops::flatten(shapes), counts, Extents(shapes.dim(1).constant(), -1)};
  }

  Item assemble(const std::string& name, const Contents& contents) {
    const int element_type = contents.tensor->element_type;
    const ElementType dtype = storage_type(element_type);
    Item item;
    if (known_.values.contains(name)) {
      if (known_.values.at(name).dtype() != dtype)
        throw UserError("input '{}': expected {}, got {}", name, name_of(dtype),
                        name_of(known_.values.at(name).dtype()));
      item = {ops::constant(graph_, known_.values.at(name)), narrow_type(element_type)};
    } else if (contents.is_sequence) {
      item = needs_no_tensor(name) ? Sequence(dtype, {}) : next_sequence();
    } else {
      const Shape nothing(contents.tensor->shape ? contents.tensor->shape->size() : 0, 0);
      item = {needs_no_tensor(name) ? ops::filled(graph_, dtype, nothing, 0) : next_++->value,
              narrow_type(element_type)};
    }
    if (contents.is_optional)
      item.present = ops::filled(graph_, ElementType::boolean, {}, known_.absent.contains(name) ? 0 : 1);
    return item;
  }

  graph::Graph& graph_;
  const Specialisation& known_;
  SizeNames names_;
  std::vector<DeclaredInput> declared_;
  std::vector<graph::NamedValue>::const_iterator next_;
};

Imported::Output add_output(graph::Graph& graph, const std::string& name, const Item& item) {
  const Values parts = item.parts(graph, static_cast<bool>(item.present));
  graph.add_output(name, parts[0]);
  if (item.sequence) {
    const Shape table{item.sequence->length(), std::ssize(item.sequence->extents().value_or(Extents()))};
    graph.add_output(name + std::string(kShapesSuffix), ops::reshape(parts[1], table));
  }
  if (item.present) graph.add_output(name + std::string(kPresentSuffix), parts.back());
  return {element_type_of(item), item.sequence != nullptr, static_cast<bool>(item.present)};
}

}  // namespace

std::map<std::string, std::string> operator_types(const file::ModelProto& model) {
  std::map<std::string, std::set<std::string>> found;
  collect_operators(model.graph.nodes, found);
  std::map<std::string, std::string> types;
  for (const auto& [label, operators] : found) types.emplace(label, join(operators, "|"));
  return types;
}

NodesByOperator unsupported_operators(const file::ModelProto& model) {
  NodesByOperator found;
  std::set<const file::FunctionProto*> seen;
  find_unsupported(model, model.graph.nodes, names_of(model.graph.outputs), seen, found);
  return found;
}

std::vector<file::ValueInfo> true_inputs(const file::ModelProto& model) {
  std::set<std::string_view> defined;
  for (const file::TensorProto& initializer : model.graph.initializers) defined.insert(initializer.name);
  std::vector<file::ValueInfo> inputs;
  std::ranges::copy_if(model.graph.inputs, std::back_inserter(inputs),
                       [&](const file::ValueInfo& input) { return defined.insert(input.name).second; });
  return inputs;
}

Imported import_model(const file::ModelProto& model, const Specialisation& known) {
  const ForkDelay delay;
  std::string list;
  for (const auto& [type, nodes] : unsupported_operators(model)) list += fmt::format("\n  {}: {}", type, join(nodes));
  if (!list.empty()) throw UserError("the model uses operators that are not supported (operator: nodes):{}", list);
  if (model.graph.outputs.empty()) throw UserError("the model has no outputs");

  constexpr std::int64_t kMostElements = 1 << 28;
  const graph::WorkLimit limit(most_nodes(model), kMostElements);
  Imported imported{std::make_unique<graph::Graph>()};
  graph::Graph& graph = *imported.graph;
  const std::vector<file::ValueInfo> inputs = true_inputs(model);
  const Items arguments = InputImporter(graph, known).import(inputs);
  const Items outputs = Scope(model, graph).import_graph(model.graph, names_of(inputs), arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    imported.outputs.push_back(add_output(graph, model.graph.outputs[i].name, outputs[i]));
  return imported;
}

}  // namespace planish::importer::onnx
