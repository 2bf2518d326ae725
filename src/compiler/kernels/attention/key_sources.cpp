#include "compiler/kernels/attention/key_sources.h"

#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/tile_shape.h"
#include "compiler/kernels/transposition.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

namespace {

/// The columns of the widest microkernel of `rows` that the registers hold, as a divisor of a page.
std::int64_t widest_panel(const Kernel& kernel, int rows) {
  const Multiplier multiplier(kernel.target(), {});
  int columns = graph::kPagePositions;
  while (multiplier.registers(rows, columns / kernel.lanes()) > kernel.target().vector_registers) columns /= 2;
  return columns;
}

/// The width of panels that wastes least on a product with so many `columns`.
std::int64_t fitting_panel(const Kernel& kernel, int rows, const Dim& columns, const Dim& depth) {
  const TileShape tile = choose_tile(kernel.target(), {rows, kernel.typical(columns), kernel.typical(depth)});
  return std::min(std::int64_t{tile.vectors} * kernel.lanes(), widest_panel(kernel, rows));
}

Dim past_length_of(const AttentionAccess& access) { return access.past_keys ? access.past_keys.dim(2) : 0; }

/// The first segments are short, to keep threads busy in a short context. The others are long, to save merges.
constexpr std::int64_t kShortSegments = 4;
constexpr std::int64_t kBlocksInShortSegment = 2;
constexpr std::int64_t kBlocksInLongSegment = 8;

}  // namespace

KeyRange segments_of(const KeyRange& blocks) {
  constexpr std::int64_t kInShort = kShortSegments * kBlocksInShortSegment;
  const auto holding = [&](const Dim& block) {
    return min(block, kInShort) / kBlocksInShortSegment + max(block - kInShort, 0) / kBlocksInLongSegment;
  };
  return {holding(blocks.begin), holding(max(blocks.end - 1, blocks.begin)) + 1};
}

KeyRange blocks_in_segment(const Dim& segment, const KeyRange& blocks) {
  const auto start_of = [](const Dim& number) {
    return min(number, kShortSegments) * kBlocksInShortSegment + max(number - kShortSegments, 0) * kBlocksInLongSegment;
  };
  return {max(start_of(segment), blocks.begin), min(start_of(segment + 1), blocks.end)};
}

PrimExpr load_widened(Kernel& kernel, const View& matrix, const Dim& row, const Dim& column, const Lanes& lanes) {
  loop::Builder& builder = kernel.builder();
  const PrimExpr stored =
      builder.let(Evaluator(kernel, lanes).load(matrix.pointer, matrix.at({row, column + lanes.lane()})));
  return builder.let(widened(kernel, loop::splat(stored, lanes.width)));
}

/// Blocks start at position 0 and again after the past, whatever else shares the call.
KeyRange KeySource::blocks_of(const KeyRange& positions) const {
  const Dim past = past_length_of(access_);
  const Dim past_blocks = ceil_div(past, block_length_);
  const auto& [begin, end] = positions;
  loop::Builder& builder = access_.kernel().builder();
  if (past == 0) return {builder.let_index(begin / block_length_), builder.let_index(ceil_div(end, block_length_))};
  return {builder.let_index(select(Condition::less(begin, past), begin / block_length_,
                                   past_blocks + max(begin - past, 0) / block_length_)),
          builder.let_index(ceil_div(min(end, past), block_length_) + ceil_div(max(end - past, 0), block_length_))};
}

PanelWidths KeySource::panel_widths(int rows) const {
  const std::int64_t widest = widest_panel(access_.kernel(), rows);
  return {widest, widest};
}

PagedKeys::PagedKeys(const AttentionAccess& access)
    : KeySource(access, graph::kPagePositions),
      keys_(access.kernel().operand(access.keys, Kernel::Need::contiguous_rows)),
      values_(access.kernel().operand(access.values, Kernel::Need::contiguous_rows)) {}

KeyBlock PagedKeys::block(const Dim& sequence, const Dim& kv_head, const Dim& number) const {
  loop::Builder& builder = access_.kernel().builder();
  const Shape page{access_.page_of(sequence, number), kv_head, 0, 0};
  const auto scales = [&](Value all) {
    if (!all) return PrimExpr();
    return builder.let(access_.kernel().operand(all, Kernel::Need::contiguous_rows).address({page[0], kv_head, 0}));
  };
  return {.first = number * block_length_,
          .count = block_length_,
          .keys = {builder.let(keys_.address(page), "keys"), 0, {1, keys_.strides[2]}},
          .values = {builder.let(values_.address(page), "values"), 0, {values_.strides[2], 1}},
          .key_scales = scales(access_.key_scales),
          .value_scales = scales(access_.value_scales)};
}

KeysInPlace::KeysInPlace(const AttentionAccess& access, const Dim& block_length) : KeySource(access, block_length) {
  const auto view = [&](Value part) { return access.kernel().operand(part, Kernel::Need::any_strides); };
  if (access.past_keys) {
    keys_.push_back(view(access.past_keys));
    values_.push_back(view(access.past_values));
  }
  keys_.push_back(view(access.keys));
  values_.push_back(view(access.values));
}

bool KeysInPlace::is_contiguous_along(int axis, const KeyParts& parts) {
  return std::ranges::all_of(parts, [&](const View& part) { return part.strides[axis] == 1; });
}

bool KeysInPlace::is_contiguous() const {
  return is_contiguous_along(3, values_) && (is_contiguous_along(3, keys_) || is_contiguous_along(2, keys_));
}

KeyBlock KeysInPlace::block(const Dim& sequence, const Dim& kv_head, const Dim& number) const {
  loop::Builder& builder = access_.kernel().builder();
  const Dim past = past_length_of(access_);
  const Dim past_blocks = ceil_div(past, block_length_);
  const Condition is_past = past == 0 ? Condition(false) : Condition::less(number, past_blocks);
  const auto [start, end] = access_.keys_of(sequence);
  const Dim in_part = builder.let_index((number - select(is_past, 0, past_blocks)) * block_length_, "position");
  const Dim first = builder.let_index(in_part + select(is_past, 0, past), "first");
  const Shape index{access_.is_dense() ? sequence : 0, kv_head, start + in_part, 0};
  const auto view = [&](const KeyParts& parts) -> View {
    const auto stride = [&](int axis) {
      const auto [early, late] = std::tie(parts.front().strides[axis], parts.back().strides[axis]);
      return early == late ? late : builder.let_index(select(is_past, early, late), "stride");
    };
    const PrimExpr pointer =
        loop::select(loop::holds(is_past), parts.front().address(index), parts.back().address(index));
    return {builder.let(pointer), 0, {stride(2), stride(3)}};
  };
  KeyBlock block{first, builder.let_index(min(select(is_past, past, end - start) - first, block_length_), "count"),
                 view(keys_), view(values_)};
  if (values_.front().strides[2] == access_.width()) block.next_values = block.values.address({block_length_, 0});
  return block;
}

PackedKeys::PackedKeys(const AttentionAccess& access, const Dim& block_length, int rows)
    : KeySource(access, block_length),
      widths_{fitting_panel(access.kernel(), rows, access.most_keys(), access.depth()),
              fitting_panel(access.kernel(), rows, access.width(), access.most_keys())},
      source_(access, round_up(block_length, widths_.keys)) {
  block_length_ = source_.block_length();
  // Each sequence of ragged keys, and each part of dense ones, starts a panel of its own.
  const Dim pieces = access.is_dense() ? (access.past_keys ? 2 : 1) : access.sequence_count();
  slots_ = (access.most_keys() / widths_.keys + pieces) * widths_.keys;
  Kernel& kernel = access.kernel();
  memory_ = kernel.scratch(access.queries.dim(0) * access.kv_heads() * slots_ * slot_floats());

  loop::Builder& builder = kernel.builder();
  const Shape matrices{access.sequence_count(), access.kv_heads()};
  builder.for_threads("matrix", product(matrices), [&](const Dim& number, const Dim& /*worker*/) {
    const Shape matrix = split_number(builder, number, matrices);
    const auto [start, end] = access.keys_of(matrix[0]);
    builder.for_each("block", blocks_of({0, end - start}).end, [&](const Dim& each) {
      const KeyBlock from = source_.block(matrix[0], matrix[1], each);
      const KeyBlock to = block(matrix[0], matrix[1], each);
      if (from.keys.strides[1] == 1) {
        transpose_to_panels(from, to.keys.pointer);
      } else {
        const View transposed{from.keys.pointer, 0, {from.keys.strides[1], from.keys.strides[0]}};
        copy_to_panels(transposed, access.depth(), from.count, widths_.keys, to.keys.pointer);
      }
      copy_to_panels(from.values, from.count, access.width(), widths_.values, to.values.pointer);
    });
  });
}

KeyBlock PackedKeys::block(const Dim& sequence, const Dim& kv_head, const Dim& number) const {
  loop::Builder& builder = access_.kernel().builder();
  const KeyBlock given = source_.block(sequence, kv_head, number);
  const Dim past = past_length_of(access_);
  Dim piece = access_.is_dense() ? 0 : sequence;
  if (past != 0) piece = Condition::at_most(past, given.first).as_number();
  const Dim slot = ((access_.keys_of(sequence).begin + given.first) / widths_.keys + piece) * widths_.keys;
  const Dim matrix = (access_.is_dense() ? sequence : 0) * access_.kv_heads() + kv_head;
  const PrimExpr keys = builder.let(loop::address(memory_, (matrix * slots_ + slot) * slot_floats()), "keys");
  const PrimExpr values =
      builder.let(loop::address(keys, round_up(given.count, widths_.keys) * access_.depth()), "values");
  return {.first = given.first,
          .count = given.count,
          .keys = {keys, 0, {access_.depth(), widths_.keys}},
          .values = {values, 0, {widths_.values, given.count}},
          .is_packed = true};
}

/// Copies `from`, [depth, columns], to panels of `width` columns. The last is filled up with zeros.
void PackedKeys::copy_to_panels(const View& from, const Dim& depth, const Dim& columns, std::int64_t width,
                                const PrimExpr& to) const {
  Kernel& kernel = access_.kernel();
  loop::Builder& builder = kernel.builder();
  builder.for_each("panel", ceil_div(columns, width), [&](const Dim& panel) {
    const PrimExpr start = builder.let(loop::address(to, panel * width * depth));
    const auto copy_panel = [&](const Dim& count) {
      builder.for_each("k", depth, [&](const Dim& k) {
        for (std::int64_t column = 0; column < width; column += kernel.lanes()) {
          builder.store(start, loop::ramp(k * width + column, 1, kernel.lanes()),
                        load_widened(kernel, from, k, panel * width + column, {kernel.lanes(), count - column}));
        }
      });
    };
    const Dim rest = columns - panel * width;
    builder.branch(
        loop::less(rest, Dim(width)), [&] { copy_panel(builder.let_index(rest)); }, [&] { copy_panel(width); });
  });
}

/// Packs keys whose depth is contiguous, a square of vectors at a time. The last panel is filled up with copies of the
/// last key.
void PackedKeys::transpose_to_panels(const KeyBlock& from, const PrimExpr& to) const {
  Kernel& kernel = access_.kernel();
  loop::Builder& builder = kernel.builder();
  const int side = kernel.lanes();
  const std::int64_t width = widths_.keys;
  builder.for_each_index("square", {ceil_div(from.count, width), width / side}, [&](const Shape& square) {
    const PrimExpr start = builder.let(loop::address(to, square[0] * width * access_.depth() + square[1] * side));
    Shape positions(side);
    for (int i = 0; i < side; ++i)
      positions[i] = builder.let_index(min(square[0] * width + square[1] * side + i, from.count - 1), "key");
    for_each_vector(builder, access_.depth(), side, [&](const Dim& k, const Lanes& lanes) {
      std::vector<PrimExpr> vectors(side);
      for (int i = 0; i < side; ++i) vectors[i] = load_widened(kernel, from.keys, positions[i], k, lanes);
      transpose_vectors(builder, vectors);
      for (int i = 0; i < side; ++i) {
        builder.branch(loop::less(Dim(i), lanes.active),
                       [&] { builder.store(start, loop::ramp((k + i) * width, 1, side), vectors[i]); });
      }
    });
  });
}

}  // namespace planish::kernels
