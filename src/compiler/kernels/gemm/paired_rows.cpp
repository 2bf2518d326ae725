#include "compiler/kernels/gemm/paired_rows.h"

namespace planish::kernels {

using loop::PrimExpr;

PairedRows::PairedRows(Kernel& kernel, const Product& product, const Panels& panels, int height, std::int64_t tiles,
                       std::int64_t parts, bool shares_blocks)
    : KernelWriter(kernel),
      product_(product),
      panels_(panels),
      height_(height),
      tiles_(tiles),
      parts_(parts),
      pitch_(conflict_free_pitch(round_up(product.right.dim(1) / parts, lanes_)).constant()) {
  // A thread takes consecutive tasks, so it prepares each block once, and tasks stay small enough to be stolen.
  if (!shares_blocks || parts > 1) return;
  held_by_ = kernel.scratch_of_threads(1, ElementType::i64);
  builder_.for_each("worker", Dim::symbol(kThreads, {1, Interval::kHighest}),
                    [&](const Dim& worker) { builder_.store(held_by_(worker), Dim(0), Dim(-1)); });
}

std::vector<PrimExpr> PairedRows::rows_from(const Dim& first_row, int count) const {
  const PrimExpr first = builder_.let(loop::address(block_, (first_row - block_start_) * pitch_), "prepared");
  std::vector<PrimExpr> rows(count);
  for (int row = 0; row < count; ++row) rows[row] = loop::address(first, Dim(row * pitch_));
  return rows;
}

void PairedRows::prepare(const Dim& worker, const Dim& first_tile, const Dim& tiles, const Dim& part) {
  const std::int64_t rows = tiles_ * height_;
  block_start_ = first_tile * height_;
  block_ = kernel_.scratch(rows * (pitch_ + PairedProduct::kNotesPerRow), worker);
  paired_.emplace(panels_.paired(part, loop::address(block_, Dim(rows * pitch_)), rows));
  const PrimExpr held = held_by_ ? held_by_(worker) : PrimExpr();
  const PrimExpr is_new =
      held ? loop::logical_not(loop::equal(loop::load(held, Dim(0)), first_tile)) : loop::boolean(true);
  builder_.branch(is_new, [&] {
    builder_.for_range("tile", first_tile, min(first_tile + tiles, ceil_div(product_.axes.rows(), height_)),
                       [&](const Dim& tile) {
                         builder_.branch(product_.has_part(tile * height_, height_, part, parts_),
                                         [&] { prepare_tile(tile * height_, part); });
                       });
    if (held) builder_.store(held, Dim(0), first_tile);
  });
}

void PairedRows::prepare_tile(const Dim& first_row, const Dim& part) const {
  // Under split-K, a part is one segment or a cut of one. Otherwise it is all of them.
  const std::int64_t cuts = std::max<std::int64_t>(parts_ / product_.segments, 1);
  const Dim length = product_.right.dim(1) / parts_;
  // A short last tile repeats its last row.
  Shape numbers(height_);
  for (int row = 0; row < height_; ++row)
    numbers[row] = builder_.let_index(max(min(first_row + row, product_.axes.rows() - 1), 0), "row");
  const auto starts = [&](const Dim& run) {
    std::vector<PrimExpr> pointers(height_);
    std::ranges::transform(numbers, pointers.begin(), [&](const Dim& row) {
      return builder_.let(loop::address(product_.segment_start(row, run + part / cuts), part % cuts * length), "start");
    });
    return pointers;
  };
  paired_.value().prepare(parts_ > 1 ? 1 : product_.segments, starts, rows_from(first_row, height_),
                          first_row - block_start_);
}

void PairedRows::multiply(Tile& tile, const TilePass& pass, const Dim& first_column) const {
  Shape numbers(tile.rows());
  for (int row = 0; row < tile.rows(); ++row) numbers[row] = pass.first_row - block_start_ + row;
  paired_.value().multiply(tile, rows_from(pass.first_row, tile.rows()), numbers, pass.panel, first_column,
                           pass.lookahead);
}

}  // namespace planish::kernels
