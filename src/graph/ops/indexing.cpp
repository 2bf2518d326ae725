// Reading and writing at positions that are data.
#include <cstring>

#include "base/error.h"
#include "graph/ops.h"
#include "graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::Expr;

namespace {

/// Calls `copy` with the number of each position and its clamped value.
void for_each_position(const Tensor& positions, std::int64_t extent, const auto& copy) {
  std::int64_t number = 0;
  for (const std::int64_t position : positions.values<std::int64_t>()) {
    copy(number++, std::clamp<std::int64_t>(position, 0, extent - 1));
  }
}

const OpDef kGather{
    .name = "gather",
    .kind = OpKind::opaque,
    .infer = routine_type,
    .reference =
        [](const ReferenceCall& call) {
          const Tensor& x = call.inputs[0];
          Tensor result(x.dtype(), call.shape());
          const std::int64_t bytes = x.shape()[1] * size_of(x.dtype());
          std::byte* rows = result.mutable_data();
          for_each_position(call.inputs[1], x.shape()[0], [&](std::int64_t number, std::int64_t position) {
            std::memcpy(rows + number * bytes, x.buffer().data() + position * bytes, bytes);
          });
          return std::vector{result};
        },
};

const OpDef kScatter{
    .name = "scatter",
    .kind = OpKind::opaque,
    .infer = routine_type,
    .reference =
        [](const ReferenceCall& call) {
          Tensor result(call.dtype(), call.shape(),
                        Buffer::copy_of(convert(call.inputs[0], call.dtype()).buffer().bytes()));
          const Tensor updates = convert(call.inputs[2], call.dtype());
          const int bytes = size_of(call.dtype());
          std::byte* elements = result.mutable_data();
          for_each_position(call.inputs[1], result.size(), [&](std::int64_t number, std::int64_t position) {
            std::memcpy(elements + position * bytes, updates.buffer().data() + number * bytes, bytes);
          });
          return std::vector{result};
        },
};

void check_positions(Value x, Value positions) {
  PLANISH_CHECK(positions.dtype() == DType::i64 && positions.rank() == 1);
  x.graph().require_at_most(min(positions.dim(0), 1), x.dim(0), "cannot index into an empty axis");
}

Expr clamped(const Expr& positions, const Dim& number, const Dim& extent) {
  return loop::maximum(loop::minimum(loop::load(positions, number), extent - 1), Dim(0));
}

void copy_run(loop::Builder& builder, const Expr& from, const Expr& to, const Dim& length) {
  constexpr int kLanes = 16;
  const auto copy = [&](const Expr& index) { builder.store(to, index, loop::load(from, index)); };
  builder.for_each("vector", length / kLanes, [&](const Dim& vector) { copy(loop::ramp(vector * kLanes, 1, kLanes)); });
  builder.for_range("rest", length / kLanes * kLanes, length, copy);
}

}  // namespace

Value gather(Value x, Value positions) {
  check_positions(x, positions);
  const Dim width = x.dim(1);
  RoutineBuilder builder(x.graph(), "rows", {x.dtype(), {positions.dim(0), width}});
  const Expr table = builder.input(x);
  const Expr rows = builder.input(positions);
  builder.for_each("row", positions.dim(0), [&](const Dim& row) {
    const Expr source = builder.let(loop::address(table, clamped(rows, row, x.dim(0)) * Expr(width)));
    copy_run(builder, source, loop::address(builder.result(), row * width), width);
  });
  return builder.add_node(&kGather);
}

Value scatter(Value x, Value positions, Value updates) {
  check_positions(x, positions);
  PLANISH_CHECK(x.rank() == 1 && updates.type() == TensorType{x.dtype(), positions.shape()});
  RoutineBuilder builder(x.graph(), "elements", x.type());
  copy_run(builder, builder.input(x), builder.result(), x.dim(0));
  const Expr places = builder.input(positions);
  const Expr values = builder.input(updates);
  builder.for_each("update", positions.dim(0), [&](const Dim& number) {
    builder.store(builder.result(), clamped(places, number, x.dim(0)), loop::load(values, number));
  });
  return builder.add_node(&kScatter);
}

}  // namespace planish::ops
