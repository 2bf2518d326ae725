#include "compiler/kernels/gemm/panels.h"

#include "base/error.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;

namespace {

/// [groups, depth, columns] to [groups, depth / interleave, columns * interleave].
Value interleave_depth(Value matrices, std::int64_t interleave) {
  if (interleave == 1) return matrices;
  const Dim& groups = matrices.dim(0);
  const Dim steps = matrices.dim(1) / interleave;
  const Dim& columns = matrices.dim(2);
  const Value split = ops::reshape(matrices, {groups, steps, interleave, columns});
  return ops::reshape(ops::transpose(split, {0, 1, 3, 2}), {groups, steps, columns * interleave});
}

/// [groups, depth, columns] to [groups, elements]: panels of `width` columns, then the rest padded to `last_pitch`,
/// then any `trailer`.
Value pack(Value matrices, std::int64_t width, std::int64_t last_pitch, Value trailer) {
  const Dim& groups = matrices.dim(0);
  const Dim& depth = matrices.dim(1);
  const Dim whole = matrices.dim(2) / width;
  const Dim rest = matrices.dim(2) % width;
  std::vector<Value> parts;
  if (whole != 0) {
    const Value cut = ops::reshape(ops::slice(matrices, 2, 0, whole * width), {groups, depth, whole, width});
    parts.push_back(ops::reshape(ops::transpose(cut, {0, 2, 1, 3}), {groups, whole * depth * width}));
  }
  if (rest != 0) {
    const Value last = ops::slice(matrices, 2, whole * width, rest);
    const Value padded = ops::pad(last, {0, 0, 0}, {0, 0, last_pitch - rest}, ops::scalar_like(last, 0));
    parts.push_back(ops::reshape(padded, {groups, depth * last_pitch}));
  }
  if (trailer) parts.push_back(trailer);
  return ops::concat(parts, 1);
}

}  // namespace

Value as_dot_groups(Value weights) {
  const int axis = weights.rank() - 2;
  const int bytes = size_of(weights.dtype());
  const std::int64_t count = 4 / bytes;
  const Dim rows = ceil_div(weights.dim(axis), count);
  Shape filling(weights.rank(), 0);
  filling[axis] = rows * count - weights.dim(axis);
  weights = ops::pad(weights, Shape(weights.rank(), 0), filling, ops::scalar_like(weights, 0));
  Value joined;
  for (std::int64_t i = 0; i < count; ++i) {
    const Value bits =
        ops::bit_cast(ops::slice(weights, axis, i, rows, count), bytes == 1 ? ElementType::u8 : ElementType::u16);
    const Value field = ops::cast(bits, ElementType::u32) * (1 << 8 * bytes * i);
    joined = joined ? joined + field : field;
  }
  return ops::bit_cast(joined, ElementType::i32);
}

Panels::Panels(Kernel& kernel, Value matrices, const TileShape& tile, int interleave, std::int64_t parts)
    : KernelWriter(kernel),
      depth_(matrices.dim(1)),
      columns_(matrices.dim(2)),
      width_(tile.vectors * kernel.lanes()),
      stored_width_(matrices.stage() == graph::ValueStage::run ? width_ : tile.panel),
      interleave_(interleave),
      packed_(matrices.stage() != graph::ValueStage::run) {
  PLANISH_CHECK(packed_ || interleave == 1);
  if (packed_) {
    // Padding buys aligned, unmasked loads.
    const KernelOptions& options = kernel.options();
    last_pitch_ =
        round_up(columns_.constant() % stored_width_, options.small ? 1 : options.packing_target().float_lanes());
    Value factors;
    if (tile.is_paired) {
      balanced_depth_ = depth_.constant() / parts;
      const BalancedWeights weights = balance(ops::reshape(matrices, {parts, balanced_depth_, columns_}));
      matrices = ops::reshape(weights.matrices, matrices.shape());
      factors = ops::reshape(weights.factors, {1, product(weights.factors.shape())});
    }
    matrices = pack(interleave_depth(matrices, interleave), std::int64_t{stored_width_} * interleave,
                    last_pitch_ * interleave, factors);
    if (factors) first_factor_ = matrices.dim(1) - factors.dim(1);
  }
  view_ = kernel.operand(matrices, Kernel::Need::contiguous_rows);
}

loop::PrimExpr Panels::factors_of(const Dim& part) const {
  const BalanceLayout layout(balanced_depth_, columns_.constant());
  return builder_.let(view_.address({0, first_factor_ + part * layout.size}), "factors");
}

PairedProduct Panels::paired(const Dim& part, const loop::PrimExpr& notes, std::int64_t rows) const {
  return {kernel_, factors_of(part), balanced_depth_, columns_.constant(), notes, rows};
}

loop::PrimExpr Panels::restored(const loop::PrimExpr& stored, const Dim& k, const Dim& column) const {
  if (balanced_depth_ == 0) return stored;
  const BalanceLayout layout(balanced_depth_, columns_.constant());
  const loop::PrimExpr factors = factors_of(k / balanced_depth_);
  return stored * loop::load(factors, loop::ramp(column + layout.column_factors, 1, stored.lanes())) *
         loop::load(factors, k % balanced_depth_);
}

void Panels::with_panel(const Dim& group, const Dim& number, const std::function<void(const Panel&)>& body) const {
  const auto emit = [&](const Dim& position, const Dim& packed_pitch, const Dim& columns) {
    const std::int64_t parts = stored_width_ / width_;
    const Shape start =
        packed_ ? Shape{group, position / parts * depth_ * stored_width_ + position % parts * width_ * interleave_}
                : Shape{group, 0, position * width_};
    const bool padded = packed_ && packed_pitch % lanes_ == 0;
    body({builder_.let(view_.address(start), "panel"), packed_ ? packed_pitch : view_.strides[1], columns, padded});
  };
  const Dim whole = columns_ / width_;
  const Dim rest = columns_ % width_;
  const auto emit_whole = [&] {
    const Dim in_whole_stored = columns_ / stored_width_ * (stored_width_ / width_);
    builder_.branch(
        in_whole_stored == whole ? loop::boolean(true) : loop::less(number, in_whole_stored),
        [&] { emit(number, stored_width_, width_); }, [&] { emit(number, last_pitch_, width_); });
  };
  builder_.branch(rest == 0 ? loop::boolean(true) : loop::less(number, whole), emit_whole,
                  [&] { emit(whole, last_pitch_, builder_.let_index(min(rest, width_), "columns")); });
}

Lookahead Panels::lookahead(const Panel& panel, const Dim& depth, const Dim& tile, const Dim& tiles,
                            const std::optional<Dim>& next) const {
  if (!packed_) return {};
  // Enough to cover the latency of memory.
  constexpr std::int64_t kLeastDistance = 2048;
  const std::int64_t pitch = panel.pitch.constant();
  const std::int64_t elements = depth.constant() * pitch;
  const bool both_fit = 3 * elements * 4 <= kernel_.target().l2_bytes;
  if (tiles == 1 || !both_fit) return {loop::address(panel.pointer, Dim(kLeastDistance)), pitch};
  // The code has prefetches for the highest rate, so a free number of tiles is taken to be at least this.
  constexpr std::int64_t kFewestFreeTiles = 3;
  Dim rate = builder_.let_index(ceil_div(pitch, tiles), "rate");
  if (!tiles.is_constant()) rate = min(rate, ceil_div(pitch, kFewestFreeTiles));
  const Dim start = next.value_or(std::max(elements, kLeastDistance)) +
                    tile * (tiles.is_constant() ? ceil_div(elements, tiles) : rate * depth);
  return {builder_.let(loop::address(panel.pointer, start), "ahead"), rate};
}

}  // namespace planish::kernels
