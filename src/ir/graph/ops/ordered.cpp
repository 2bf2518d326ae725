// Primitives that go through an axis in order.
#include <numeric>

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

namespace {

/// Merges the sorted sequences of `width` positions in `from`, in pairs, into `to`.
void merge_sorted(loop::Builder& builder, const PrimExpr& keys, const PrimExpr& from, const PrimExpr& to,
                  const Dim& length, const Dim& width) {
  builder.for_each("pair", ceil_div(length, 2 * width), [&](const Dim& pair) {
    const Dim begin = builder.let_index(2 * width * pair);
    const Dim middle = builder.let_index(min(begin + width, length));
    const Dim end = builder.let_index(min(middle + width, length));
    const PrimExpr left = builder.mutable_variable(begin);
    const PrimExpr right = builder.mutable_variable(middle);
    builder.for_range("place", begin, end, [&](const Dim& place) {
      const PrimExpr first = builder.let(loop::load(from, loop::minimum(left, end - 1)));
      const PrimExpr second = builder.let(loop::load(from, loop::minimum(right, end - 1)));
      const PrimExpr a = builder.let(loop::load(keys, first));
      const PrimExpr b = builder.let(loop::load(keys, second));
      const PrimExpr is_earlier = loop::less(b, a) | (loop::equal(b, b) & loop::logical_not(loop::equal(a, a)));
      const PrimExpr takes_right = builder.let(loop::equal(left, middle) | (loop::less(right, end) & is_earlier));
      builder.store(to, place, loop::select(takes_right, second, first));
      builder.assign(left, left + loop::cast(loop::logical_not(takes_right), ElementType::i64));
      builder.assign(right, right + loop::cast(takes_right, ElementType::i64));
    });
  });
}

/// The routine of kCumulative. A task takes a strip of the inner axis row by row, as the prefetcher expects.
void write_scan(RoutineBuilder& builder, Reduction kind, Value x, ElementType accumulator) {
  constexpr int kLanes = 16;
  constexpr std::int64_t kStrip = 2048;
  constexpr std::int64_t kTaskElements = 16384;
  const PrimExpr terms = builder.input(x);
  const Dim outer = x.dim(0);
  const Dim length = x.dim(1);
  const Dim inner = x.dim(2);
  const auto advanced = [&](const PrimExpr& total, const Dim& position) {
    const PrimExpr place = loop::ramp(position, 1, total.lanes());
    PrimExpr next = builder.let(combine(kind, total, loop::cast(loop::load(terms, place), accumulator)));
    builder.store(builder.result(), place, loop::cast(next, x.dtype()));
    return next;
  };
  const Dim strips = builder.let_index(max(ceil_div(inner, kStrip), 1), "strips");
  const Dim per_task = builder.let_index(max(kTaskElements / max(length * inner, 1), 1), "lines");
  builder.for_threads("task", ceil_div(outer, per_task) * strips, [&](const Dim& task, const Dim& worker) {
    const Dim first_line = builder.let_index(task / strips * per_task);
    const Dim first = builder.let_index(task % strips * kStrip);
    const Dim width = builder.let_index(min(inner - first, kStrip), "width");
    // Totals of the result's own type are read back from its previous row, which saves a store for each.
    const bool keeps_totals = inner != 1 && accumulator != x.dtype();
    const PrimExpr totals = keeps_totals ? builder.scratch(accumulator, min(inner, kStrip), worker) : PrimExpr();
    builder.for_range("line", first_line, min(first_line + per_task, outer), [&](const Dim& line) {
      if (inner == 1) {
        const PrimExpr total = builder.mutable_variable(identity_of(kind, {accumulator}));
        builder.for_each("position", length, [&](const Dim& position) {
          builder.assign(total, advanced(total, line * length + position));
        });
        return;
      }
      const auto advance_row = [&](const Dim& position, bool is_first) {
        const Dim start = (line * length + position) * inner + first;
        const auto advance = [&](const Dim& column, int lanes) {
          const PrimExpr kept = loop::ramp(totals ? column : start - inner + column, 1, lanes);
          const PrimExpr before =
              is_first ? identity_of(kind, {accumulator, lanes}) : loop::load(totals ? totals : builder.result(), kept);
          const PrimExpr next = advanced(before, start + column);
          if (totals) builder.store(totals, kept, next);
        };
        builder.for_each("vector", width / kLanes, [&](const Dim& vector) { advance(vector * kLanes, kLanes); });
        builder.for_range("rest", width / kLanes * kLanes, width, [&](const Dim& column) { advance(column, 1); });
      };
      builder.branch(loop::less(Dim(0), length), [&] { advance_row(0, true); });
      builder.for_range("position", 1, length, [&](const Dim& position) { advance_row(position, false); });
    });
  });
}

Value scan(Reduction kind, Value x, int axis, bool is_precise) {
  if (is_half(x.dtype())) return retype(scan(kind, cast(x, ElementType::f32), axis, is_precise), x.dtype());
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) throw UserError("cannot accumulate {}", name_of(x.dtype()));
  const Shape shape{product(x.shape(), 0, axis), x.dim(axis), product(x.shape(), axis + 1)};
  const bool widens = is_precise && x.dtype() == ElementType::f32 && kind != Reduction::max;
  RoutineBuilder builder(x.graph(), "in order", {x.dtype(), shape});
  write_scan(builder, kind, reshape(x, shape), widens ? ElementType::f64 : x.dtype());
  Attributes attributes{{kReductionAttr, kind}};
  if (widens) attributes.set(kAccumulatorAttr, ElementType::f64);
  return reshape(builder.add_node(&kCumulative, attributes), x.shape());
}

}  // namespace

// The operand is [outer, length, inner], and the totals run along its middle axis.
const OpDef kCumulative{
    .name = "cumulative",
    .kind = OpKind::opaque,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) -> std::vector<HostTensor> {
      const Reduction kind = call.node.get(kReductionAttr);
      const Extents shape = call.shape();
      return {in_wide_type(call.dtype(), [&]<class T>(T) {
        HostTensor result = writable_copy(call.inputs[0], kWideType<T>);
        const std::span<T> totals = result.mutable_values<T>();
        for (std::int64_t i = 0; i < std::ssize(totals); ++i) {
          if (i / shape[2] % shape[1] > 0) totals[i] = combine(kind, totals[i - shape[2]], totals[i]);
          // The order is fixed and each total is a result, so the next one starts from its rounded value.
          if (call.dtype() == ElementType::f32 && !call.node.has(kAccumulatorAttr))
            totals[i] = static_cast<T>(static_cast<float>(totals[i]));
        }
        return as_result(result, call.dtype());
      })};
    },
};

const OpDef kArgsort{
    .name = "argsort",
    .kind = OpKind::opaque,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) -> std::vector<HostTensor> {
      return {in_wide_type(call.node.inputs[0].dtype(), [&]<class T>(T) {
        const HostTensor x = convert(call.inputs[0], kWideType<T>);
        HostTensor result(ElementType::i64, x.shape());
        const std::int64_t length = x.shape().back();
        for (std::int64_t start = 0; start < x.size(); start += length) {
          const std::span<const T> keys = x.values<T>().subspan(start, length);
          const std::span<std::int64_t> order = result.mutable_values<std::int64_t>().subspan(start, length);
          std::iota(order.begin(), order.end(), 0);
          std::ranges::sort(order, {}, [&](std::int64_t i) {
            return std::tuple(std::isnan(keys[i]), std::isnan(keys[i]) ? 0 : keys[i], i);
          });
        }
        return result;
      })};
    },
};

Value cumulative(Reduction kind, Value x, int axis) { return scan(kind, x, axis, false); }
Value precise_cumulative(Reduction kind, Value x, int axis) { return scan(kind, x, axis, true); }

Value argsort(Value x) {
  if (is_half(x.dtype())) x = cast(x, ElementType::f32);
  if (x.dtype() == ElementType::c64) throw UserError("complex numbers have no order");
  const Dim length = x.dim(-1);
  RoutineBuilder builder(x.graph(), "merge sort", {ElementType::i64, x.shape()});
  const PrimExpr all_keys = builder.input(x);
  builder.for_threads("row", product(x.shape(), 0, x.rank() - 1), [&](const Dim& row, const Dim& worker) {
    const PrimExpr keys = builder.let(loop::address(all_keys, row * length));
    const PrimExpr order = builder.let(loop::address(builder.result(), row * length));
    const PrimExpr spare = builder.scratch(ElementType::i64, length, worker);
    builder.for_each("place", length, [&](const Dim& place) { builder.store(order, place, place); });
    // Each round merges there and back, so the sorted sequences grow fourfold.
    constexpr int kMostRounds = 30;
    builder.for_each("round", kMostRounds, [&](const Dim& round) {
      const std::string name = builder.fresh_name("width");
      builder.define(name, loop::shift_left(Dim(1), 2 * round));
      const Dim width = Dim::symbol(name, {1, Interval::kHighest});
      builder.branch(loop::less(width, length), [&] {
        merge_sorted(builder, keys, order, spare, length, width);
        merge_sorted(builder, keys, spare, order, length, 2 * width);
      });
    });
  });
  return builder.add_node(&kArgsort);
}

}  // namespace planish::ops
