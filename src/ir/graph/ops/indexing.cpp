// Reading and writing at positions that are data.
#include <cstring>
#include <utility>

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

namespace {

PrimExpr clamped(const PrimExpr& position, const Dim& extent) {
  return loop::maximum(loop::minimum(position, extent - 1), Dim(0));
}

std::vector<HostTensor> scatter_reference(const ReferenceCall& call) {
  const auto updated = [&](ElementType dtype, const auto& update) {
    HostTensor result = writable_copy(broadcast_elements(call.inputs[0], call.shape()), dtype);
    const HostTensor updates = convert(call.inputs[2], dtype);
    const int bytes = size_of(dtype);
    const std::int64_t rows = result.shape()[0];
    const std::int64_t length = result.rank() == 1 ? 1 : result.shape()[1];
    const std::byte* next = updates.buffer().data();
    for (const std::int64_t position : call.inputs[1].values<std::int64_t>()) {
      const std::int64_t first = std::clamp<std::int64_t>(position, 0, rows - 1) * length;
      for (std::int64_t i = first; i < first + length; ++i, next += bytes)
        update(result.mutable_data() + i * bytes, next);
    }
    return result;
  };
  if (!call.node.has(kReductionAttr)) {
    const ElementType dtype =
        call.inputs[0].dtype() == call.inputs[2].dtype() ? call.inputs[0].dtype() : ElementType::f64;
    return {updated(dtype, [&](std::byte* to, const std::byte* from) { std::memcpy(to, from, size_of(dtype)); })};
  }
  const Reduction kind = call.node.get(kReductionAttr);
  return {in_wide_type(call.dtype(), [&]<class T>(T) {
    const auto update = [&](std::byte* to, const std::byte* from) {
      T& total = *reinterpret_cast<T*>(to);
      total = combine(kind, total, *reinterpret_cast<const T*>(from));
    };
    return as_result(updated(kWideType<T>, update), call.dtype());
  })};
}

/// Calls `body` with vectors of the indices below `length`, and then with each one that is left.
void in_vectors(loop::Builder& builder, const Dim& length, const std::function<void(const PrimExpr&)>& body) {
  constexpr int kLanes = 16;
  builder.for_each("vector", length / kLanes, [&](const Dim& vector) { body(loop::ramp(vector * kLanes, 1, kLanes)); });
  builder.for_range("rest", length / kLanes * kLanes, length, body);
}

const OpDef kPositions{
    .name = "positions",
    .kind = OpKind::map,
    .earliest_stage = ValueStage::run,
    .treats_axes_alike = true,
    .infer = [](const Node& node) -> std::vector<TensorType> { return {{ElementType::i64, node.inputs[0].shape()}}; },
    .reference =
        [](const ReferenceCall& call) {
          HostTensor result(ElementType::i64, call.shape());
          std::int64_t* next = result.mutable_values<std::int64_t>().data();
          for_each_index(result.shape(), [&](const Extents& index) { *next++ = index[call.node.get(kAxisAttr)]; });
          return std::vector{result};
        },
    .element = [](const Node& node, Elements& elements,
                  const Shape& index) { return elements.number(index[node.get(kAxisAttr)]); },
};

}  // namespace

const OpDef kTake{
    .name = "take",
    .kind = OpKind::lookup,
    .treats_axes_alike = true,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      const Value x = node.inputs[0];
      const Value positions = node.inputs[1];
      const auto axis = node.get(kAxisAttr);
      PLANISH_CHECK(positions.dtype() == ElementType::i64 && positions.rank() == x.rank());
      Shape others = x.shape();
      others.at(axis) = 1;
      const Shape shape = broadcast_shape(*node.graph, positions.shape(), others);
      node.graph->require_at_most(min(product(shape), 1), x.shape()[axis], "cannot index into an empty axis");
      return {{x.dtype(), shape}};
    },
    .reference =
        [](const ReferenceCall& call) {
          const HostTensor& x = call.inputs[0];
          const auto axis = call.node.get(kAxisAttr);
          const Strided places = Strided::broadcasting(call.inputs[1].shape());
          Strided source = Strided::broadcasting(x.shape());
          const std::int64_t step = std::exchange(source.strides[axis], 0);
          const std::span<const std::int64_t> positions = call.inputs[1].values<std::int64_t>();
          const int bytes = size_of(x.dtype());
          HostTensor result(x.dtype(), call.shape());
          std::byte* next = result.mutable_data();
          for_each_index(result.shape(), [&](const Extents& index) {
            const auto position = std::clamp<std::int64_t>(positions[places.at(index)], 0, x.shape()[axis] - 1);
            next = std::copy_n(x.buffer().data() + (source.at(index) + position * step) * bytes, bytes, next);
          });
          return std::vector{result};
        },
    .element =
        [](const Node& node, Elements& elements, const Shape& index) {
          const auto axis = node.get(kAxisAttr);
          const Value x = node.inputs[0];
          Shape source = index;
          source[axis] = elements.index(clamped(elements.read(node.inputs[1], index), x.shape()[axis]));
          return elements.read(x, source);
        },
};

const OpDef kScatter{.name = "scatter", .kind = OpKind::opaque, .infer = declared_type, .reference = scatter_reference};

Value take(Value x, Value positions, int axis) {
  return x.graph().add({&kTake, {x, positions}, {{kAxisAttr, axis}}}).output();
}

Value positions_along(Value x, int axis) { return x.graph().add({&kPositions, {x}, {{kAxisAttr, axis}}}).output(); }

Value gather(Value x, Value positions, int axis) {
  if (positions.rank() == 0) return without_axis(gather(x, with_rank(positions, 1), axis), axis);
  // The operands are reshaped rather than the result, so that what follows can be fused.
  Shape table = x.shape();
  table.insert(table.begin() + axis, positions.rank() - 1, 1);
  Shape places(table.size(), 1);
  std::ranges::copy(positions.shape(), places.begin() + axis);
  return take(reshape(x, table), reshape(positions, places), axis + positions.rank() - 1);
}

Value scatter(Value x, Value positions, Value updates, std::optional<Reduction> combining) {
  PLANISH_CHECK((x.rank() == 1 || x.rank() == 2) && positions.dtype() == ElementType::i64 && positions.rank() == 1);
  if (updates.dtype() != x.dtype()) throw UserError("cannot update {} with {}", x.type().str(), updates.type().str());
  if (combining && x.dtype() == ElementType::c64) throw UserError("complex numbers can only be replaced by a scatter");
  x.graph().require_at_most(min(positions.dim(0), 1), x.dim(0), "cannot index into an empty axis");
  RoutineBuilder builder(x.graph(), "elements", x.type());
  // If `x` is a broadcast scalar, the routine fills the result with that scalar, so `x` need not be stored.
  const bool is_uniform = x.is(kBroadcast) && product(x.node().inputs[0].shape()) == 1;
  const PrimExpr given = builder.input(is_uniform ? x.node().inputs[0] : x);
  in_vectors(builder, product(x.shape()), [&](const PrimExpr& index) {
    builder.store(builder.result(), index, loop::load(given, is_uniform ? Dim(0) : index));
  });
  Shape shape = x.shape();
  shape[0] = positions.dim(0);
  const Dim length = product(shape, 1);
  const PrimExpr places = builder.input(positions);
  const PrimExpr values = builder.input(reshape(updates, shape));
  const auto update = [&](const Dim& number) {
    const PrimExpr row =
        builder.let(loop::address(builder.result(), clamped(loop::load(places, number), x.dim(0)) * PrimExpr(length)));
    in_vectors(builder, length, [&](const PrimExpr& index) {
      const PrimExpr value = loop::load(loop::address(values, number * length), index);
      builder.store(row, index, combining ? combine(*combining, loop::load(row, index), value) : value);
    });
  };
  // Stores finish in order, so without prefetching each would wait for the cache miss of the one before.
  constexpr std::int64_t kUpdatesAhead = 24;
  const Dim early = max(positions.dim(0) - kUpdatesAhead, 0);
  builder.for_each("update", early, [&](const Dim& number) {
    builder.prefetch(loop::address(builder.result(), loop::load(places, number + kUpdatesAhead) * PrimExpr(length)),
                     true);
    update(number);
  });
  builder.for_range("update", early, positions.dim(0), update);
  return builder.add_node(&kScatter, combining ? Attributes{{kReductionAttr, *combining}} : Attributes());
}

}  // namespace planish::ops
