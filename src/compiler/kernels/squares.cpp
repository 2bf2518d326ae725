#include "compiler/kernels/squares.h"

#include <bit>

#include "compiler/kernels/generators.h"
#include "compiler/kernels/transposition.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

namespace {

constexpr int kSmallestSide = 4;

/// The axes from `first` up to before `end`, counted as one.
struct AxisRange {
  int first;
  int end;
};

/// The `turned` values are read in vectors along `lines`, and the target is written in vectors along `columns`.
struct SquarePlan {
  StoredValue target;
  AxisRange lines;
  AxisRange columns;
  std::vector<Value> turned = {};

  Shape axes(AxisRange range) const {
    return {target.value.shape().begin() + range.first, target.value.shape().begin() + range.end};
  }
  Dim extent(AxisRange range) const { return product(axes(range)); }
  /// The target's shape, with extents of 1 in both ranges.
  Shape outer_axes() const {
    Shape shape = target.value.shape();
    for (const auto [first, end] : {lines, columns}) std::fill(shape.begin() + first, shape.begin() + end, 1);
    return shape;
  }
  Shape index(Shape outer, const Dim& line, const Dim& column) const {
    std::ranges::copy(unflatten(line, axes(lines)), outer.begin() + lines.first);
    std::ranges::copy(unflatten(column, axes(columns)), outer.begin() + columns.first);
    return outer;
  }
  Shape probe(const Dim& line_lane = 0, const Dim& column_lane = 0) const {
    return index(unflatten(Dim::symbol("outer."), outer_axes()), Dim::symbol("line.") + line_lane,
                 Dim::symbol("column.") + column_lane);
  }
};

class SquareWriter : KernelWriter {
 public:
  explicit SquareWriter(Kernel& kernel) : KernelWriter(kernel) {}

  /// Writes a target that has transposed views among its operands, or returns false if it has none.
  bool write_transposed(const StoredValue& target, int last, const loop::Builder::Body& otherwise) {
    const std::vector<Value> operands = operands_of(target.value);
    for (int axis = last - 1; axis >= 0; --axis) {
      SquarePlan plan{target, {axis, axis + 1}, {last, target.value.rank()}};
      std::ranges::copy_if(operands, std::back_inserter(plan.turned), [&](Value operand) {
        return operand.dim(axis) != 1 && !kernel_.computes(operand) && !is_contiguous(operand, plan.probe(0, lane())) &&
               is_contiguous(operand, plan.probe(lane()));
      });
      if (plan.turned.empty()) continue;
      widen(plan);
      if (side_of(plan) < kSmallestSide) continue;
      builder_.branch(fits(plan), [&] { write(plan); }, otherwise);
      return true;
    }
    return false;
  }

  /// Writes a target that looks up along the last axis at positions that all channels share, as in sampling an image.
  /// With the channels of the table made contiguous first, each lookup loads a vector of them rather than gathering.
  bool write_lookups(const StoredValue& target, int last, const loop::Builder::Body& otherwise) {
    const int channels = last - 1;
    std::vector<Value> lookups = operands_of(target.value);
    std::erase_if(lookups, [&](Value operand) { return !kernel_.computes(operand) || !operand.is(ops::kTake); });
    if (lookups.empty() || last != target.value.rank() - 1) return false;
    const Value table = lookups[0].node().inputs[0];
    const auto is_shared = [&](Value lookup) {
      const graph::Node& node = lookup.node();
      return node.inputs[0] == table && node.get(graph::kAxisAttr) == last && node.inputs[1].dim(channels) == 1;
    };
    if (!std::ranges::all_of(lookups, is_shared)) return false;

    const SquarePlan plan{target, {channels, last}, {last, last + 1}, {target.value}};
    SquarePlan copy{{table, {}}, plan.columns, plan.lines, {table}};
    if (std::min(side_of(plan), side_of(copy)) < kSmallestSide || !is_contiguous(table, copy.probe(lane())))
      return false;
    // The copy costs less than half as much as gathering as many elements.
    const Dim most = product(target.value.shape()) * 2 * std::ssize(lookups);
    const PrimExpr pays = loop::less(product(table.shape()), most);
    if (pays.known_truth() == false) return false;

    View& view = copy.target.view;
    view = {kernel_.scratch(min(product(table.shape()), most), 0, table.dtype()), 0, dense_strides(table.shape())};
    view.strides[last] = table.dim(channels);
    view.strides[channels] = 1;
    const auto through_copy = [&] {
      write(copy);
      kernel_.substitutes[table] = [&](Evaluator& evaluator, const Shape& index) {
        return evaluator.load(view.pointer, view.at(index));
      };
      write(plan);
      kernel_.substitutes.erase(table);
    };
    builder_.branch(loop::both(pays, loop::both(fits(plan), fits(copy))), through_copy, otherwise);
    return true;
  }

 private:
  Dim lane() const { return Lanes{lanes_, lanes_}.lane(); }

  /// The values that the element-wise nodes behind `result` read, but for single numbers.
  std::vector<Value> operands_of(Value result) const {
    std::vector<Value> values{result};
    const auto is_inner = [&](Value value) {
      return kernel_.computes(value) && value.node().op->kind == graph::OpKind::elementwise;
    };
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!is_inner(values[i])) continue;
      for (const Value input : values[i].node().inputs) {
        if (std::ranges::count(values, input) == 0) values.push_back(input);
      }
    }
    std::erase_if(values, [&](Value value) { return is_inner(value) || product(value.shape()) == 1; });
    return values;
  }

  bool is_contiguous(Value value, const Shape& index) {
    loop::Builder discarded;
    Evaluator evaluator(kernel_, {lanes_, lanes_}, discarded);
    evaluator.read(value, index);
    return evaluator.scattered_accesses() == 0;
  }

  /// Takes earlier axes into both ranges while no address needs a division, so that short axes waste fewer lanes.
  void widen(SquarePlan& plan) {
    const auto is_linear = [&](const SquarePlan& wider, const std::string& symbol) {
      return std::ranges::all_of(operands_of(plan.target.value), [&](Value operand) {
        const Shape index = ops::broadcast_index(operand.shape(), wider.probe());
        return !kernel_.computes(operand) && kernel_.locate(operand, index).second.stride_along(symbol);
      });
    };
    const auto try_widening = [&](AxisRange SquarePlan::* range, int limit, const std::string& symbol) {
      for (SquarePlan wider = plan; (wider.*range).first-- > limit; plan = wider) {
        if (!wider.target.view.at(wider.probe()).stride_along(symbol) || !is_linear(wider, symbol)) return;
      }
    };
    try_widening(&SquarePlan::lines, 0, "line.");
    try_widening(&SquarePlan::columns, plan.lines.end, "column.");
  }

  int side_of(const SquarePlan& plan) const {
    std::int64_t side = lanes_;
    for (const Value value : plan.turned)
      side =
          std::min<std::int64_t>(side, std::max(kernel_.target().vector_bytes / size_of(value.dtype()), kSmallestSide));
    for (const AxisRange range : {plan.lines, plan.columns}) side = std::min(side, plan.extent(range).bounds().high);
    return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(side, 0))));
  }

  PrimExpr fits(const SquarePlan& plan) const {
    return loop::less(Dim(side_of(plan) - 1), min(plan.extent(plan.lines), plan.extent(plan.columns)));
  }

  /// The last square along each range is moved back to overlap its neighbour, so that none needs a mask.
  void write(const SquarePlan& plan) {
    constexpr std::int64_t kWidestTask = 256;
    const std::int64_t side = side_of(plan);
    const Dim lines = plan.extent(plan.lines);
    const Dim columns = plan.extent(plan.columns);
    const Dim down = ceil_div(lines, side);
    const Dim across = ceil_div(columns, side);
    const std::int64_t squares = 2 * kTaskCycles / (side * side);
    const std::int64_t wide = std::min(across.bounds().high, kWidestTask / side);
    const std::int64_t tall = std::min(down.bounds().high, ceil_div(squares, wide));
    const Shape blocks{product(plan.outer_axes()), ceil_div(down, tall), ceil_div(across, wide)};
    for_each_in_tasks(
        builder_, product(blocks), ceil_div(squares, tall * wide), [&](const Dim& number, const Dim& worker) {
          const Shape block = split_number(builder_, number, blocks);
          const Shape outer = split_number(builder_, block[0], plan.outer_axes());
          builder_.for_range("down", block[1] * tall, min((block[1] + 1) * tall, down), [&](const Dim& i) {
            const Dim line = builder_.let_index(max(min(i * side, lines - side), 0), "line");
            builder_.for_range("across", block[2] * wide, min((block[2] + 1) * wide, across), [&](const Dim& j) {
              const Dim column = builder_.let_index(max(min(j * side, columns - side), 0), "column");
              write_square(plan, worker,
                           [&](const Dim& y, const Dim& x) { return plan.index(outer, line + y, column + x); });
            });
          });
        });
  }

  /// Writes one square. Computed values pass through scratch memory in a loop, so that their code is generated once.
  void write_square(const SquarePlan& plan, const Dim& worker,
                    const std::function<Shape(const Dim& line, const Dim& column)>& index_of) {
    const int side = side_of(plan);
    const Lanes lanes{side, side};
    const auto row = [&](const Dim& number) { return loop::ramp(number * side, 1, side); };
    std::map<Value, PrimExpr> squares;
    for (const Value value : plan.turned) {
      const auto read = [&](const Dim& x) {
        return loop::splat(Evaluator(kernel_, lanes).read(value, index_of(lanes.lane(), x)), side);
      };
      const bool is_computed = kernel_.computes(value);
      const bool is_target = value == plan.target.value;
      const PrimExpr square =
          is_computed || !is_target ? kernel_.scratch(std::int64_t{side} * side, worker, value.dtype()) : PrimExpr();
      if (is_computed) builder_.for_each("x", side, [&](const Dim& x) { builder_.store(square, row(x), read(x)); });
      std::vector<PrimExpr> vectors(side);
      for (int x = 0; x < side; ++x) vectors[x] = is_computed ? builder_.let(loop::load(square, row(x))) : read(x);
      transpose_vectors(builder_, vectors);
      for (int y = 0; y < side; ++y) {
        const View& view = plan.target.view;
        is_target ? Evaluator(kernel_, lanes).store(view.pointer, view.at(index_of(y, lanes.lane())), vectors[y])
                  : builder_.store(square, row(y), vectors[y]);
      }
      if (is_target) return;
      squares[value] = square;
    }
    builder_.for_each("y", side, [&](const Dim& y) {
      Evaluator evaluator(kernel_, lanes);
      const Shape index = index_of(y, lanes.lane());
      for (const auto& [value, square] : squares)
        evaluator.assume(value, index, builder_.let(loop::load(square, row(y))));
      plan.target.store(evaluator, index);
    });
  }
};

}  // namespace

bool write_in_squares(Kernel& kernel, const StoredValue& target, const loop::Builder::Body& otherwise) {
  int last = target.value.rank() - 1;
  while (last >= 0 && target.value.dim(last) == 1) --last;
  if (last < 1 || target.view.strides[last] != 1) return false;
  SquareWriter writer(kernel);
  return writer.write_lookups(target, last, otherwise) || writer.write_transposed(target, last, otherwise);
}

}  // namespace planish::kernels
