#include "compiler/kernels/gemm/panels.h"

#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;

namespace {

/// [groups, depth, columns] to [groups, floats].
Value pack(Value matrices, std::int64_t width, std::int64_t last_pitch) {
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
  return ops::concat(parts, 1);
}

}  // namespace

Panels::Panels(Kernel& kernel, Value matrices, const TileShape& tile)
    : kernel_(kernel),
      depth_(matrices.dim(1)),
      columns_(matrices.dim(2)),
      width_(tile.vectors * kernel.lanes()),
      stored_width_(matrices.stage() == graph::Stage::run ? width_ : tile.panel),
      packed_(matrices.stage() != graph::Stage::run) {
  if (packed_) {
    // Padding buys aligned, unmasked loads.
    const Options& options = kernel.options();
    last_pitch_ =
        round_up(columns_.constant() % stored_width_, options.small ? 1 : options.packing_target().float_lanes());
    matrices = pack(matrices, stored_width_, last_pitch_);
  }
  view_ = kernel.operand(matrices, Kernel::Need::contiguous_rows);
}

void Panels::with_panel(const Dim& group, const Dim& number, const std::function<void(const Panel&)>& body) const {
  loop::Builder& builder = kernel_.builder();
  const auto emit = [&](const Dim& position, const Dim& packed_pitch, const Dim& columns) {
    const std::int64_t parts = stored_width_ / width_;
    const Shape start = packed_ ? Shape{group, position / parts * depth_ * stored_width_ + position % parts * width_}
                                : Shape{group, 0, position * width_};
    const bool padded = packed_ && packed_pitch % kernel_.lanes() == 0;
    body({builder.let(view_.address(start), "panel"), packed_ ? packed_pitch : view_.strides[1], columns, padded});
  };
  const Dim whole = columns_ / width_;
  const Dim rest = columns_ % width_;
  const auto emit_whole = [&] {
    const Dim in_whole_stored = columns_ / stored_width_ * (stored_width_ / width_);
    builder.branch(
        in_whole_stored == whole ? loop::boolean(true) : loop::less(number, in_whole_stored),
        [&] { emit(number, stored_width_, width_); }, [&] { emit(number, last_pitch_, width_); });
  };
  builder.branch(rest == 0 ? loop::boolean(true) : loop::less(number, whole), emit_whole,
                 [&] { emit(whole, last_pitch_, builder.let_index(min(rest, width_), "columns")); });
}

Lookahead Panels::lookahead(const Panel& panel, const Dim& depth, const Dim& tile, const Dim& tiles,
                            const std::optional<Dim>& next) const {
  if (!packed_) return {};
  // Enough to cover the latency of memory.
  constexpr std::int64_t kLeastDistance = 2048;
  const std::int64_t pitch = panel.pitch.constant();
  const std::int64_t floats = depth.constant() * pitch;
  const bool both_fit = 3 * floats * 4 <= kernel_.target().l2_bytes;
  if (tiles == 1 || !both_fit) return {loop::address(panel.pointer, Dim(kLeastDistance)), pitch};
  // The code has prefetches for the highest rate, so a free number of tiles is taken to be at least this.
  constexpr std::int64_t kFewestFreeTiles = 3;
  loop::Builder& builder = kernel_.builder();
  Dim rate = builder.let_index(ceil_div(pitch, tiles), "rate");
  if (!tiles.is_constant()) rate = min(rate, ceil_div(pitch, kFewestFreeTiles));
  const Dim start = next.value_or(std::max(floats, kLeastDistance)) +
                    tile * (tiles.is_constant() ? ceil_div(floats, tiles) : rate * depth);
  return {builder.let(loop::address(panel.pointer, start), "ahead"), rate};
}

}  // namespace planish::kernels
