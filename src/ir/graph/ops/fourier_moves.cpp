// Moving lines between tensors and a work area.
#include "ir/graph/ops/fourier_lines.h"

namespace planish::ops::fourier_loops {
namespace {

using Square = std::vector<ComplexExpr>;

/// Each round exchanges one bit of the vector's number with that bit of the lane's.
Square transposed(loop::Builder& builder, Square square) {
  for (PrimExpr ComplexExpr::* part : {&ComplexExpr::real, &ComplexExpr::imaginary}) {
    for (int bit = 1; square[0].*part && bit < kLanes; bit *= 2) {
      for (int i = 0; i < kLanes; ++i) {
        if ((i & bit) != 0) continue;
        const std::vector pair{square[i].*part, square[i + bit].*part};
        for (const int own : {0, bit}) {
          const auto source_of = [&](int lane) { return ((lane & bit) != 0 ? kLanes : 0) + (lane & ~bit) + own; };
          square[i + own].*part = builder.let(loop::shuffle(pair, kLanes, source_of));
        }
      }
    }
  }
  return square;
}

/// Calls `move_point` for each point of all lines, or else `move_square` for `kLanes` points from each line.
void for_each_move(const LineMover& mover, const PrimExpr& tensor, const LineLayout& layout, const Dim& count,
                   const std::function<void(const Dim&, const SignalPoint&)>& move_point,
                   const std::function<void(const Dim&, const std::vector<SignalPoint>&)>& move_square) {
  loop::Builder& builder = mover.builder;
  const PrimExpr start = builder.let(layout.start);
  const Dim stride = builder.let_index(layout.stride);
  builder.store(mover.starts, loop::ramp(Dim(0), 1, kLanes), start);
  const auto start_of = [&](int lane) { return loop::load(mover.starts, Dim(lane)); };
  const auto position_of = [&](const Dim& i) { return builder.let(layout.first + i * layout.step); };

  const auto by_squares = [&] {
    builder.for_each("square", ceil_div(count, kLanes), [&](const Dim& number) {
      // The last square overlaps the one before it.
      const Dim first = builder.let_index(min(number * kLanes, count - kLanes));
      std::vector<SignalPoint> rows(kLanes);
      for (int lane = 0; lane < kLanes; ++lane)
        rows[lane] = {loop::ramp(builder.let(start_of(lane) + first), 1, kLanes), loop::ramp(first, 1, kLanes)};
      move_square(first, rows);
    });
  };
  const auto by_vectors = [&] {
    const PrimExpr base = builder.let(start_of(0));
    builder.for_each("point", count, [&](const Dim& i) {
      const PrimExpr index = builder.let(base + i * stride);
      // The hardware does not foresee strides this long. The lines that come next are just beside these.
      if (tensor.type().element != ElementType::f64) builder.prefetch(loop::address(tensor, index + Dim(2 * kLanes)));
      move_point(i, {loop::ramp(index, 1, kLanes), position_of(i)});
    });
  };
  const auto by_lanes = [&] {
    builder.for_each("point", count,
                     [&](const Dim& i) { move_point(i, {builder.let(start + i * stride), position_of(i)}); });
  };
  // All gaps between starts that are not 1 have one size, so the first and the last tell whether there is any.
  const PrimExpr are_adjacent =
      loop::both(mover.are_whole, loop::equal(start_of(kLanes - 1) - start_of(0), Dim(kLanes - 1)));
  builder.branch(loop::holds(Condition::equal(stride, 1) && Condition::at_most(kLanes, count)), by_squares,
                 [&] { builder.branch(are_adjacent, by_vectors, by_lanes); });
}

}  // namespace

void LineMover::gather(const PrimExpr& tensor, const LineLayout& layout, const Dim& count, const Read& read,
                       const std::function<void(const Dim&, const ComplexExpr&)>& keep) const {
  for_each_move(
      *this, tensor, layout, count, [&](const Dim& i, const SignalPoint& point) { keep(i, read(point)); },
      [&](const Dim& first, const std::vector<SignalPoint>& rows) {
        Square square(kLanes);
        std::ranges::transform(rows, square.begin(), read);
        square = transposed(builder, square);
        for (int i = 0; i < kLanes; ++i) keep(first + i, square[i]);
      });
}

void LineMover::scatter(const PrimExpr& tensor, const LineLayout& layout, const Dim& count,
                        const std::function<ComplexExpr(const Dim&)>& fetch, const Write& write) const {
  for_each_move(
      *this, tensor, layout, count, [&](const Dim& i, const SignalPoint& point) { write(point, fetch(i)); },
      [&](const Dim& first, const std::vector<SignalPoint>& rows) {
        Square square(kLanes);
        for (int i = 0; i < kLanes; ++i) square[i] = fetch(first + i);
        square = transposed(builder, square);
        for (int lane = 0; lane < kLanes; ++lane) write(rows[lane], square[lane]);
      });
}

}  // namespace planish::ops::fourier_loops
