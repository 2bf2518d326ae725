#include "import/onnx/scope.h"

#include "import/onnx/call.h"
#include "import/onnx/types.h"
#include "io/error.h"
#include "io/read_limits.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/work_limit.h"

namespace planish::importer::onnx {

namespace file = io::onnx;

namespace {

/// Before opset 7, broadcasting followed other rules.
constexpr std::int64_t kOldestOpset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// The newest opset whose operators the importers were written against. A later one may change any of them.
std::int64_t newest_opset(const std::string& domain) { return is_standard(domain) ? 29 : 1; }

void add_opsets(const std::vector<file::OpsetImport>& imports, std::map<std::string, std::int64_t>& opsets) {
  for (const file::OpsetImport& each : imports) opsets[is_standard(each.domain) ? "" : each.domain] = each.version;
}

bool refers_to(const std::vector<file::NodeProto>& nodes, const std::string& name) {
  const auto within = [&](const file::GraphProto& graph) { return refers_to(graph.nodes, name); };
  return std::ranges::any_of(nodes, [&](const file::NodeProto& node) {
    return std::ranges::any_of(node.attributes, [&](const file::Attribute& attribute) {
      return attribute.reference == name || std::ranges::any_of(attribute.graphs, within);
    });
  });
}

void refuse_undeclared(const file::NodeProto& call, const file::FunctionProto& function) {
  for (const file::Attribute& given : call.attributes) {
    if (std::ranges::count(function.attributes, given.name) > 0 || is_harmless({}, given.name) ||
        std::ranges::count(function.attribute_defaults, given.name, &file::Attribute::name) > 0 ||
        refers_to(function.nodes, given.name))
      continue;
    throw Unsupported("the function has no attribute '{}'", given.name);
  }
}

/// Adds the names that the node reads, with those that its subgraphs read from outside.
void collect_inputs(const file::NodeProto& node, std::vector<std::string_view>& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const file::Attribute& attribute : node.attributes) {
    for (const file::GraphProto& graph : attribute.graphs) {
      std::vector<std::string_view> inner;
      for (const file::NodeProto& each : graph.nodes) collect_inputs(each, inner);
      for (const file::ValueInfo& output : graph.outputs) inner.push_back(output.name);
      std::set<std::string_view> own;
      for (const file::ValueInfo& input : graph.inputs) own.insert(input.name);
      for (const file::NodeProto& each : graph.nodes) own.insert(each.outputs.begin(), each.outputs.end());
      std::ranges::copy_if(inner, std::back_inserter(names),
                           [&](std::string_view name) { return !own.contains(name); });
    }
  }
}

/// Counts a copy of an attribute against a limit. A function that passes a graph on twice doubles it at each call.
void count_copy(const file::Attribute& attribute, int depth = 0) {
  if (depth > kDeepestScope) throw Unsupported("functions and subgraphs are nested more than {} deep", kDeepestScope);
  for (const file::GraphProto& graph : attribute.graphs) {
    for (const file::NodeProto& node : graph.nodes) {
      graph::WorkLimit::count_node();
      for (const file::Attribute& inner : node.attributes) count_copy(inner, depth + 1);
    }
  }
}

/// Puts the caller's attributes in place of those that refer to them.
void bind_attributes(std::vector<file::NodeProto>& nodes, const std::vector<file::Attribute>& given) {
  for (file::NodeProto& node : nodes) {
    graph::WorkLimit::count_node();
    std::vector<file::Attribute> bound;
    for (file::Attribute& attribute : node.attributes) {
      for (file::GraphProto& graph : attribute.graphs) bind_attributes(graph.nodes, given);
      const auto found = std::ranges::find(given, attribute.reference, &file::Attribute::name);
      if (!attribute.reference.empty() && found == given.end()) continue;
      if (!attribute.reference.empty()) count_copy(*found);
      bound.push_back(attribute.reference.empty() ? attribute : *found);
      bound.back().name = attribute.name;
    }
    node.attributes = std::move(bound);
  }
}

/// Replaces each size whose symbolic formula has grown too long by a data-dependent size, which the run computes.
Value with_short_sizes(Value x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (graph::is_intricate(x.dim(axis)))
      x = ops::slice(x, axis, 0, ops::measure(ops::size_as(x.graph(), x.dim(axis))));
  }
  return x;
}

/// Works out a small result at once, so that the chains in which exporters compute shapes stay one node long.
Value folded(Value value) {
  constexpr std::int64_t kMostFolded = 64;
  const Dim count = product(value.shape());
  if (!std::ranges::all_of(value.shape(), &Dim::is_constant) || count.constant() > kMostFolded ||
      value.node().inputs.empty())
    return value;
  // An f16 or bf16 value is not folded, since a constant would round it, and between two operators it is held in f32.
  if (is_half(value.dtype())) return value;
  graph::Graph& graph = value.graph();
  if (value.stage() == graph::ValueStage::constant) return ops::constant(graph, precompute(value));
  const std::optional<Shape> known = known_sizes(value);
  if (!known) return value;
  const Value plain = ops::cast(ops::reshape(ops::sizes(graph, *known), value.shape()), value.dtype());
  return plain.stage() == graph::ValueStage::constant ? folded(plain) : plain;
}

}  // namespace

std::string label_of(const file::NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

std::string qualified_name(const file::NodeProto& node) {
  return is_standard(node.domain) ? node.op_type : node.domain + "." + node.op_type;
}

const file::FunctionProto* find_function(const file::ModelProto& model, const file::NodeProto& node) {
  const auto found = std::ranges::find_if(model.functions, [&](const file::FunctionProto& function) {
    return function.name == node.op_type && function.domain == node.domain && function.overload == node.overload;
  });
  return found == model.functions.end() ? nullptr : &*found;
}

std::vector<std::string> names_of(const std::vector<file::ValueInfo>& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &file::ValueInfo::name);
  return names;
}

// Files are meant to be in order, but editing tools often leave them otherwise.
std::vector<const file::NodeProto*> needed_nodes(const std::vector<file::NodeProto>& nodes,
                                                 const std::vector<std::string>& outputs) {
  std::unordered_map<std::string_view, std::size_t> producers;
  std::vector<std::vector<std::string_view>> inputs(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    collect_inputs(nodes[i], inputs[i]);
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  std::vector<bool> seen(nodes.size());
  std::vector<std::pair<std::size_t, std::size_t>> path;  // A node, and how many of its inputs have been followed.
  const auto follow = [&](std::string_view name) {
    const auto producer = producers.find(name);
    if (producer == producers.end() || seen[producer->second]) return;
    seen[producer->second] = true;
    path.emplace_back(producer->second, 0);
  };
  std::vector<const file::NodeProto*> order;
  bool file_order_works = true;
  for (const std::string& output : outputs) {
    for (follow(output); !path.empty();) {
      const auto [number, followed] = path.back();
      if (followed == inputs[number].size()) {
        order.push_back(&nodes[number]);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(inputs[number][followed]);
      file_order_works &= producer == producers.end() || producer->second < number;
      ++path.back().second;
      follow(inputs[number][followed]);
    }
  }
  // The author's order tends to keep the fewest tensors alive.
  if (file_order_works) std::ranges::sort(order);
  return order;
}

Scope::Scope(const file::ModelProto& model, graph::Graph& graph) : model_(model), graph_(graph) {
  if (model.opset_imports.empty()) throw UserError("the model does not say which ONNX opset it uses");
  add_opsets(model.opset_imports, opsets_);
}

Scope::Scope(Scope& outer, ops::Region* region)
    : model_(outer.model_),
      graph_(region ? region->graph() : outer.graph_),
      outer_(&outer),
      region_(region),
      opsets_(outer.opsets_),
      depth_(outer.depth_ + 1),
      prefix_(outer.prefix_),
      iterations_(outer.iterations_) {
  if (depth_ > kDeepestScope) throw Unsupported("functions and subgraphs are nested more than {} deep", kDeepestScope);
}

Items Scope::import_graph(const file::GraphProto& source, const std::vector<std::string>& names, const Items& inputs) {
  for (const file::TensorProto& initializer : source.initializers) initializers_[initializer.name] = &initializer;
  if (names.size() < inputs.size())
    throw Unsupported("the graph '{}' has {} inputs, but is given {}", source.name, names.size(), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) items_[names[i]] = inputs[i];
  return run(source.nodes, names_of(source.outputs));
}

Items Scope::import_subgraph(const file::GraphProto& source, const Items& inputs, ops::Region* region,
                             const std::optional<Dim>& iteration) {
  const std::string label = graph_.label;
  Scope inner(*this, region);
  if (iteration) inner.iterations_.push_back(*iteration);
  Items outputs = inner.import_graph(source, names_of(source.inputs), inputs);
  graph_.label = inner.graph_.label = label;
  return outputs;
}

Items Scope::call_function(const file::FunctionProto& function, const file::NodeProto& node, const Items& inputs) {
  if (inputs.size() > function.inputs.size())
    throw Unsupported("the function takes {} inputs, not {}", function.inputs.size(), inputs.size());
  refuse_undeclared(node, function);
  Scope inner(*this, nullptr);
  inner.sees_outer_ = false;
  add_opsets(function.opset_imports, inner.opsets_);
  inner.prefix_ = graph_.label + "/";
  for (std::size_t i = 0; i < function.inputs.size(); ++i)
    inner.items_[function.inputs[i]] = i < inputs.size() ? inputs[i] : Item();
  std::vector<file::Attribute> given = node.attributes;
  given.insert(given.end(), function.attribute_defaults.begin(), function.attribute_defaults.end());
  std::vector<file::NodeProto> nodes = function.nodes;
  bind_attributes(nodes, given);
  return inner.run(nodes, function.outputs);
}

Items Scope::run(const std::vector<file::NodeProto>& nodes, const std::vector<std::string>& outputs) {
  for (const file::NodeProto* node : needed_nodes(nodes, outputs)) {
    const std::string label = prefix_ + label_of(*node);
    const auto located = [&](const Error& error) {
      return fmt::format("node '{}' ({}): {}", label, node->op_type, error.what());
    };
    try {
      graph_.label = label;
      add(*node);
    } catch (NeedsInputs& error) {
      // A data-dependent size depends on the inputs behind the tensor that it was measured from.
      for (const graph::Node& measured : graph_.nodes()) {
        const Shape defined = measured.defined_sizes();
        if (measured.op == &ops::kMeasure && error.size.depends_on(*defined[0].symbol_name()))
          error.values.merge(inputs_behind(measured.output()));
      }
      throw NeedsInputs(located(error), error.values, error.shapes, error.size);
    } catch (const Unsupported& error) {
      throw Unsupported("{}", located(error));
    } catch (const FormatError& error) {
      throw FormatError(error.cause(), error.path(), error.tensor(), located(error));
    } catch (const UserError& error) {
      throw UserError("{}", located(error));
    }
  }
  Items results(outputs.size());
  std::ranges::transform(outputs, results.begin(), [&](const std::string& name) { return find(name); });
  return results;
}

Items Scope::call_importer(const file::NodeProto& node, const Items& inputs) {
  const auto importer = importers().find(qualified_name(node));
  if (importer == importers().end()) throw Unsupported("the operator is not supported");
  const bool is_onnx = is_standard(node.domain);
  const std::int64_t opset = opsets_[is_onnx ? "" : node.domain];
  // Not has never changed, so a model of nothing else may name the first opset.
  if (is_onnx && opset < kOldestOpset && node.op_type != "Not")
    throw Unsupported("the model uses opset {}; export or convert it to opset {} or newer", opset, kOldestOpset);
  if (opset > newest_opset(node.domain)) {
    throw Unsupported(
        "the model uses opset {} of {}, which may have changed the operator; export or convert it to opset {} or older",
        opset, is_onnx ? "ONNX" : node.domain, newest_opset(node.domain));
  }
  const Call call(*this, node, inputs, opset);
  Items results = importer->second(call);
  call.refuse_unread();
  return results;
}

void Scope::add(const file::NodeProto& node) {
  graph::WorkLimit::count_node();
  Items inputs(node.inputs.size());
  std::ranges::transform(node.inputs, inputs.begin(),
                         [&](const std::string& name) { return name.empty() ? Item() : find(name); });
  const file::FunctionProto* function = find_function(model_, node);
  Items results = function ? call_function(*function, node, inputs) : call_importer(node, inputs);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (i >= results.size() || !results[i]) {
      left_out_[node.outputs[i]] = fmt::format("output {} of {}", i, node.op_type);
      continue;
    }
    if (Value& tensor = results[i].tensor) {
      io::kRank.check(tensor.rank(), {});
      const Value unfolded = with_short_sizes(tensor);
      tensor = folded(unfolded);
      if (tensor != unfolded) graph_.folds.push_back({unfolded, tensor});
    }
    items_[node.outputs[i]] = results[i];
  }
}

Item Scope::find(const std::string& name) {
  if (const auto known = items_.find(name); known != items_.end()) return known->second;
  if (left_out_.contains(name)) throw Unsupported("'{}' is {}, which is not supported", name, left_out_.at(name));
  if (const auto initializer = initializers_.find(name); initializer != initializers_.end()) {
    return items_[name] = import_tensor(graph_, *initializer->second, true);
  }
  if (!outer_ || !sees_outer_) throw Unsupported("'{}' is used, but nothing before defines it", name);
  return items_[name] = region_ ? outer_->find(name).captured(*region_) : outer_->find(name);
}

std::set<std::string> Scope::inputs_behind(Value value) const {
  if (outer_ && !region_) return outer_->inputs_behind(value);
  std::set<std::string> names;
  for (const graph::Node* node : ancestors(Values{value})) {
    if (node->op != &ops::kInput) continue;
    if (!region_) {
      names.insert(node->get(graph::kNameAttr));
    } else if (const Value outer = region_->source_of(node->output())) {
      names.merge(outer_->inputs_behind(outer));
    }
  }
  return names;
}

}  // namespace planish::importer::onnx
