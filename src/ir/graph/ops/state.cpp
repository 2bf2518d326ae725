#include "ir/graph/state.h"

#include <utility>

#include "base/error.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/graph/reference.h"
#include "ir/graph/sequences.h"

namespace planish::graph {

std::string name_of(StatePool pool) {
  return std::array{"pages", "slots", "window_pages"}.at(static_cast<std::size_t>(pool));
}

}  // namespace planish::graph

namespace planish::ops {

using namespace graph;

namespace {

constexpr AttributeKey<std::int64_t> kSlidingWindowAttr{"sees"};

/// The operands are the state, the rows, their units and perhaps their offsets.
std::vector<TensorType> write_type(const Node& node) {
  const Value state = node.inputs[0];
  const Value rows = node.inputs[1];
  PLANISH_CHECK(state.is(kState) || state.is(kWriteRows));
  Shape expected = state.shape();
  expected[0] = node.inputs[2].dim(0);
  if (node.inputs.size() > 3) expected.erase(expected.begin() + node.get(kAxisAttr));
  const bool converts = rows.dtype() == state.dtype() || (rows.dtype() == ElementType::f32 && is_half(state.dtype()));
  if (!converts || !node.graph->are_equal(rows.shape(), expected)) {
    throw UserError("cannot write {} into the state '{}'; expected {}", rows.type().str(), state_type(state).name,
                    TensorType{state.dtype(), expected}.str());
  }
  return {state.type()};
}

std::vector<HostTensor> write_reference(const ReferenceCall& call) {
  HostTensor state = writable_copy(call.inputs[0], call.dtype());
  const HostTensor rows = convert(call.inputs[1], call.dtype());
  const Extents row_shape(rows.shape().begin() + 1, rows.shape().end());
  const auto axis = call.node.get(kAxisAttr);
  const Extents strides = Strided::dense(state.shape()).strides;
  Strided source = Strided::dense(row_shape);
  Strided target{0, {strides.begin() + 1, strides.end()}};
  if (axis > 0) target.strides.erase(target.strides.begin() + axis - 1);
  for (std::int64_t row = 0; row < rows.shape()[0]; ++row) {
    const std::int64_t unit = call.inputs[2].values<std::int64_t>()[row];
    const std::int64_t offset = axis > 0 ? call.inputs[3].values<std::int64_t>()[row] : 0;
    PLANISH_CHECK(unit >= 0 && unit < state.shape()[0] && offset >= 0 && offset < state.shape()[axis]);
    source.offset = row * element_count(row_shape);
    target.offset = unit * strides[0] + offset * strides[axis];
    copy_elements(row_shape, rows, source, state, target);
  }
  return {state};
}

/// Fails the run if a place does not exist or is named twice. The layers of a model name the same places, so they all
/// share one check. Its operands are columns, like those of the sequence inputs' check, with which it shares nodes.
void check_places(Value state, const RowPlaces& places, int axis) {
  Graph& graph = state.graph();
  const auto column = [](Value vector) { return along(vector, 0, 2); };
  const Value numbers = column(iota(graph, places.units.dim(0)));
  Value exists = is_index_below(column(places.units), state.dim(0));
  const Value has_previous = less(0, numbers);
  Value addresses = column(places.units);
  if (places.offsets) {
    exists = exists & is_index_below(column(places.offsets), state.dim(axis));
    addresses = addresses * size_as(graph, state.dim(axis)) + column(places.offsets);
  }
  // Sorting makes equal addresses neighbours, so the check takes n log n steps for n rows.
  const Value sorted = take(addresses, column(argsort(flatten(addresses))), 0);
  const Value collides = has_previous & equal(sorted, take(sorted, numbers - 1, 0));
  const auto [outside, collision] = faults_of_places(state_type(state).pool);
  check({{exists, outside}, {logical_not(collides), collision}});
}

}  // namespace

std::array<std::string, 2> faults_of_places(StatePool pool) {
  const std::string unit = std::array{"page", "slot", "window page"}.at(static_cast<std::size_t>(pool));
  return {fmt::format("a row is written outside the session's {0}s; reserve the {0} first", unit),
          fmt::format("two rows are written to the same place in one {}", unit)};
}

const OpDef kState{
    .name = "state",
    .kind = OpKind::source,
    .earliest_stage = ValueStage::run,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          HostTensor zeros(call.dtype(), call.shape());
          std::fill_n(zeros.mutable_data(), zeros.buffer().size(), std::byte{0});
          return std::vector{zeros};
        },
};

const OpDef kWriteRows{.name = "write_rows",
                       .kind = OpKind::opaque,
                       .earliest_stage = ValueStage::run,
                       .infer = write_type,
                       .reference = write_reference};

const OpDef kCommitState{
    .name = "commit_state",
    .kind = OpKind::source,
    .earliest_stage = ValueStage::run,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) { return call.inputs; },
};

Dim pool_size(Graph& graph, StatePool pool) {
  graph.declare_size(size_name_of(pool), 1);
  return Dim::symbol(size_name_of(pool));
}

Value declare_state(Graph& graph, const std::string& name, StatePool pool, const TensorType& unit,
                    std::optional<ElementType> low_precision) {
  return declare_state(graph, {name, pool, unit.dtype, evaluate(unit.shape, {})}, low_precision);
}

Value declare_state(Graph& graph, const StateType& type, std::optional<ElementType> low_precision) {
  PLANISH_CHECK(!graph.is_region() && element_count(type.shape) != 0);
  PLANISH_CHECK((type.window > 0) == (type.pool == StatePool::window_pages));
  Shape shape(type.shape.begin(), type.shape.end());
  shape.insert(shape.begin(), pool_size(graph, type.pool));
  Attributes attributes{{kNameAttr, type.name}, {kElementTypeAttr, type.dtype}, {kShapeAttr, shape}};
  if (low_precision && low_precision != type.dtype) attributes.set(kLowPrecisionAttr, *low_precision);
  if (type.window > 0) attributes.set(kSlidingWindowAttr, type.window);
  return graph.add({&kState, {}, attributes}).output();
}

Value write_rows(Value state, Value rows, const RowPlaces& places, int axis) {
  if (!state.is(kState) && !state.is(kWriteRows))
    throw UserError("rows can only be written into a state itself, and outside branches and loops");
  PLANISH_CHECK(places.units.dtype() == ElementType::i64 && places.units.rank() == 1);
  PLANISH_CHECK(places.offsets ? places.offsets.type() == places.units.type() && axis > 0 && axis < state.rank()
                               : axis == 0);
  Graph& graph = state.graph();
  const std::string label = std::exchange(graph.label, "inputs");
  check_places(state, places, axis);
  Values operands{state, rows, places.units};
  if (places.offsets) operands.push_back(places.offsets);
  graph.label = state_type(state).name;
  const Value written = graph.add({&kWriteRows, operands, {{kAxisAttr, axis}}}).output();
  graph.label = label;
  return written;
}

void commit_state(Value version) {
  PLANISH_CHECK(version.is(kState) || version.is(kWriteRows));
  version.graph().add({&kCommitState, {version}});
}

StateType state_type(Value version) {
  while (!version.is(kState)) version = version.node().inputs.at(0);
  const auto counts_units = [&](StatePool pool) { return version.dim(0).depends_on(size_name_of(pool)); };
  const Node& node = version.node();
  return {node.get(kNameAttr), *std::ranges::find_if(kStatePools, counts_units), version.dtype(),
          evaluate({version.shape().begin() + 1, version.shape().end()}, {}),
          node.has(kSlidingWindowAttr) ? node.get(kSlidingWindowAttr) : 0};
}

}  // namespace planish::ops
