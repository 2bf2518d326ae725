#include "ir/graph/control.h"

#include "base/error.h"
#include "base/order.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

/// The name of the attribute that holds the shape of one result.
std::string shape_attribute(std::size_t result) { return fmt::format("{} {}", kShapeAttr.name, result); }

/// The type rule of branches and loops. Shapes are attributes, and element types are what the first region returns.
std::vector<TensorType> control_types(const Node& node) {
  std::vector<TensorType> types;
  while (node.has(AttributeKey<Shape>{shape_attribute(types.size())})) {
    const ElementType dtype = node.regions[0]->outputs().at(types.size()).value.dtype();
    types.push_back({dtype, node.get(AttributeKey<Shape>{shape_attribute(types.size())})});
  }
  return types;
}

Values add_control(Graph& graph, Node node, const std::vector<Shape>& shapes, const Shape& defined) {
  if (shapes.empty()) return {};
  for (std::size_t i = 0; i < shapes.size(); ++i)
    node.attributes.set(AttributeKey<Shape>{shape_attribute(i)}, shapes[i]);
  if (!defined.empty()) node.attributes.set(kDefinesAttr, defined);
  return graph.add(std::move(node)).outputs();
}

/// Returns whether `size` means anything outside the region that was built since `outer` was taken.
bool is_outer(const Dim& size, const SizeValues& outer) {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::all_of(symbols, [&](const std::string& symbol) { return outer.contains(symbol); });
}

void require_alike(Value a, Value b, std::string_view what) {
  if (a.dtype() == b.dtype() && a.rank() == b.rank()) return;
  throw UserError("{} must agree in type and rank, but are {} and {}", what, a.type().str(), b.type().str());
}

/// Binds the node's own sizes to those of its result.
void define_sizes(const ReferenceCall& call, const std::vector<HostTensor>& results) {
  const Shape defined = call.node.defined_sizes();
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (int axis = 0; axis < results[i].rank(); ++axis) {
      const Dim& size = call.node.types[i].shape[axis];
      if (std::ranges::count(defined, size) > 0) call.sizes[*size.symbol_name()] = results[i].shape()[axis];
    }
  }
}

std::vector<HostTensor> branch_reference(const ReferenceCall& call) {
  const bool is_first = call.size(kConditionAttr) != 0;
  const auto middle = call.inputs.begin() + std::ssize(call.node.regions[0]->inputs());
  const std::vector<HostTensor> inputs(is_first ? call.inputs.begin() : middle, is_first ? middle : call.inputs.end());
  std::vector<HostTensor> results = interpret_region(*call.node.regions[is_first ? 0 : 1], inputs, call.sizes);
  define_sizes(call, results);
  return results;
}

HostTensor stack(const std::vector<HostTensor>& layers, const TensorType& type, const SizeValues& sizes) {
  Extents shape = layers.empty() ? evaluate(type.shape, sizes) : layers[0].shape();
  if (!layers.empty()) shape.insert(shape.begin(), std::ssize(layers));
  HostTensor result(is_float(type.dtype) ? ElementType::f64 : type.dtype, shape);
  std::byte* next = result.mutable_data();
  for (const HostTensor& layer : layers) {
    if (layer.shape() != layers[0].shape()) throw UserError("a loop's stacked output changes its shape");
    next = std::ranges::copy(convert(layer, result.dtype()).buffer().bytes(), next).out;
  }
  return result;
}

std::vector<HostTensor> repeat_reference(const ReferenceCall& call) {
  const Node& node = call.node;
  const auto carried = node.get(kCarriedAttr);
  const std::int64_t limit = call.size(kLimitAttr);
  for (const Dim& size : node.defined_sizes()) call.sizes[*size.symbol_name()] = 0;
  std::vector<HostTensor> inputs = call.inputs;
  std::vector<std::vector<HostTensor>> layers(node.types.size() - carried);
  for (std::int64_t number = 0; number < limit; ++number) {
    define_sizes(call, {inputs.begin(), inputs.begin() + carried});
    call.sizes[node.get(kIterationAttr)] = number;
    const std::vector<HostTensor> outputs = interpret_region(*node.regions[0], inputs, call.sizes);
    std::copy_n(outputs.begin(), carried, inputs.begin());
    for (std::size_t i = 0; i < layers.size(); ++i) layers[i].push_back(outputs[carried + i]);
    if (node.has(kIterationCountAttr) && outputs.back().values<std::uint8_t>()[0] == 0) break;
  }
  inputs.resize(carried);
  for (const std::vector<HostTensor>& stacked : layers)
    inputs.push_back(stack(stacked, node.types[inputs.size()], call.sizes));
  define_sizes(call, inputs);
  return inputs;
}

bool needs_no_input(Value value) {
  if (value.stage() != ValueStage::run || value.is(kSizes)) return true;
  return (value.node().op->kind == OpKind::view || value.is(kCast)) && needs_no_input(value.node().inputs[0]);
}

/// Gives a size of its own to each axis of `shapes` that the iteration changed. Says whether there was one.
bool free_changed_sizes(Graph& graph, const Values& next, std::vector<Shape>& shapes, Shape& defined) {
  const std::size_t before = defined.size();
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (int axis = 0; axis < next[i].rank(); ++axis) {
      Dim& size = shapes[i][axis];
      if (next[i].graph().are_equal(size, next[i].dim(axis)) || std::ranges::count(defined, size) > 0) continue;
      size = defined.emplace_back(graph.new_data_dependent_size("carried"));
    }
  }
  return defined.size() > before;
}

}  // namespace

const OpDef kMeasure{
    .name = "measure",
    .kind = OpKind::control,
    .earliest_stage = ValueStage::run,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          call.sizes[*call.node.defined_sizes()[0].symbol_name()] = call.inputs[0].values<std::int64_t>()[0];
          return call.inputs;
        },
};

const OpDef kBranch{.name = "branch",
                    .kind = OpKind::control,
                    .earliest_stage = ValueStage::run,
                    .infer = control_types,
                    .reference = branch_reference};

const OpDef kRepeat{.name = "repeat",
                    .kind = OpKind::control,
                    .earliest_stage = ValueStage::run,
                    .infer = control_types,
                    .reference = repeat_reference};

Dim measure(Value x, Interval range) {
  x = cast(reshape(x, {}), ElementType::i64);
  if (const std::optional<Shape> known = known_sizes(x)) {
    const Dim size = max(known->front(), range.low);
    return range.high == kLargestSize && !size.is_constant() ? size : min(size, range.high);
  }
  Graph& graph = x.graph();
  x = clamp(x, size_as(graph, range.low), size_as(graph, range.high));
  // Only a size that was measured before can have its operand in the graph already.
  for (auto node = graph.nodes().begin() + x.node().id; node != graph.nodes().end(); ++node) {
    if (node->op == &kMeasure && node->inputs[0] == x) return node->defined_sizes()[0];
  }
  return graph.add({&kMeasure, {x}, {{kDefinesAttr, Shape{graph.new_data_dependent_size("found", range)}}}})
      .defined_sizes()[0];
}

void check(Value holds, const std::string& message) {
  holds = all(holds);
  const bool is_known = holds.stage() == ValueStage::constant;
  holds.graph().require_at_most(1, is_known ? Dim(precompute(holds).values<std::uint8_t>()[0]) : measure(holds, {0, 1}),
                                message);
}

void check(const std::vector<std::pair<Value, std::string>>& conditions) {
  Graph& graph = conditions.at(0).first.graph();
  // An earlier condition has a higher code, and 0 means that all hold.
  const std::int64_t count = std::ssize(conditions);
  Value codes = filled(graph, ElementType::i32, {}, 0);
  for (std::int64_t code = 1; code <= count; ++code)
    codes = select(conditions[count - code].first, codes, static_cast<double>(code));
  const Dim highest = measure(reduce(Reduction::max, codes, identity_order(codes.rank())), {0, count});
  for (std::int64_t i = 0; i < count; ++i) graph.require_at_most(highest, count - i - 1, conditions[i].second);
}

Value is_index_below(Value indices, const Dim& end) {
  return less(-1, indices) & less(indices, size_as(indices.graph(), end));
}

Value Region::operator()(Value outer) {
  if (const auto known = known_.find(outer); known != known_.end()) return known->second;
  if (!needs_no_input(outer)) {
    captured_.push_back(outer);
    return known_[outer] = graph_->add_input(fmt::format("captured {}", captured_.size()), outer.type());
  }
  Node copy{outer.node().op, outer.node().inputs, outer.node().attributes};
  for (Value& input : copy.inputs) input = (*this)(input);
  return known_[outer] = graph_->add(std::move(copy)).output();
}

Value Region::source_of(Value input) const {
  const auto found = std::ranges::find(captured_, input, [&](Value outer) { return known_.at(outer); });
  return found == captured_.end() ? Value() : *found;
}

std::shared_ptr<Graph> Region::finish(const Values& outputs) {
  for (const Value output : outputs) graph_->add_output(std::to_string(graph_->outputs().size()), output);
  return graph_;
}

Values branch(Graph& graph, const Dim& condition, Region& then, const Values& then_results, Region& otherwise,
              const Values& other_results) {
  PLANISH_CHECK(then_results.size() == other_results.size());
  std::vector<Shape> shapes;
  Shape defined;
  for (std::size_t i = 0; i < then_results.size(); ++i) {
    require_alike(then_results[i], other_results[i], "the results of both branches");
    Shape& shape = shapes.emplace_back(then_results[i].shape());
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != other_results[i].dim(axis))
        shape[axis] = defined.emplace_back(graph.new_data_dependent_size("chosen"));
    }
  }
  Values inputs = then.captured();
  std::ranges::copy(otherwise.captured(), std::back_inserter(inputs));
  return add_control(
      graph,
      {&kBranch, inputs, {{kConditionAttr, condition}}, {then.finish(then_results), otherwise.finish(other_results)}},
      shapes, defined);
}

Values repeat(Graph& graph, const Dim& limit, const Values& initial, const LoopBody& body) {
  const SizeValues outer_sizes = graph.typical_sizes();
  const std::int64_t most = limit.bounds().high;
  const Dim number = graph.new_data_dependent_size(
      "iteration", {0, most == Interval::kHighest ? most : std::max<std::int64_t>(most - 1, 0)});
  std::vector<Shape> shapes(initial.size());
  std::ranges::transform(initial, shapes.begin(), &Value::shape);
  Shape defined;
  while (true) {
    Region region(graph);
    Values carried;
    for (std::size_t i = 0; i < initial.size(); ++i)
      carried.push_back(region.graph().add_input(fmt::format("carried {}", i), {initial[i].dtype(), shapes[i]}));
    const Iteration next = body(region, number, carried);
    PLANISH_CHECK(next.carried.size() == initial.size());
    for (std::size_t i = 0; i < initial.size(); ++i)
      require_alike(initial[i], next.carried[i], "a loop's values before and after");
    if (free_changed_sizes(graph, next.carried, shapes, defined)) continue;

    Node node{&kRepeat,
              initial,
              {{kLimitAttr, limit}, {kIterationAttr, *number.symbol_name()}, {kCarriedAttr, std::ssize(initial)}}};
    std::ranges::copy(region.captured(), std::back_inserter(node.inputs));
    const bool may_stop = next.proceed && known_sizes(next.proceed) != Shape{1};
    const Dim count = may_stop ? defined.emplace_back(graph.new_data_dependent_size("iterations")) : max(limit, 0);
    Values outputs = next.carried;
    for (const Value layer : next.stacked) {
      outputs.push_back(layer);
      Shape& shape = shapes.emplace_back(Shape{count});
      for (const Dim& size : layer.shape())
        shape.push_back(is_outer(size, outer_sizes) ? size
                                                    : defined.emplace_back(graph.new_data_dependent_size("stacked")));
    }
    if (may_stop) {
      outputs.push_back(reshape(next.proceed, {}));
      node.attributes.set(kIterationCountAttr, *count.symbol_name());
    }
    node.regions = {region.finish(outputs)};
    return add_control(graph, std::move(node), shapes, defined);
  }
}

std::vector<std::pair<std::string, Dim>> size_assignments(const Node& node, const Values& returned, int first) {
  const Shape defined = node.defined_sizes();
  std::vector<std::pair<std::string, Dim>> assignments;
  for (const Value value : returned) {
    const Shape& shape = node.types.at(first++).shape;
    for (int back = 1; back <= value.rank(); ++back) {
      const Dim& size = shape[shape.size() - back];
      if (std::ranges::count(defined, size) > 0) assignments.emplace_back(*size.symbol_name(), value.dim(-back));
    }
  }
  return assignments;
}

}  // namespace planish::ops
