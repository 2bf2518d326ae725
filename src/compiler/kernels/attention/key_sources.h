// Where the CPU's attention kernel finds keys and values: in the pages of a KV cache, where they lie in dense or
// ragged tensors, or in panels that it packs from those first. Each source hands them out a block at a time.
#pragma once

#include "compiler/kernels/attention/access.h"

namespace planish::kernels {

/// Consecutive positions of one KV head of one sequence.
struct KeyBlock {
  Dim first;  ///< The first position.
  Dim count;
  View keys;    ///< [position, depth], counted from the block's start.
  View values;  ///< The same, [position, width].
  /// Where the next block starts, if it is contiguous and likely to come from memory.
  loop::PrimExpr next_keys = {};
  loop::PrimExpr next_values = {};
  /// The block lies in panels that are filled up to their width. Its views then hold only for the first position of a
  /// panel of keys, and for the first column of a panel of values.
  bool is_packed = false;
  /// For a cache of words, the scale of each position.
  loop::PrimExpr key_scales = {};
  loop::PrimExpr value_scales = {};
  loop::PrimExpr next_key_scales = {};
  loop::PrimExpr next_value_scales = {};
};

/// Blocks of keys form segments, each of which has a softmax of its own before they are merged in order. Their borders
/// are fixed, so threads can share one query's keys and still give it the bits that it has among many queries. Returns
/// the segments that hold `blocks`, and at least one.
KeyRange segments_of(const KeyRange& blocks);
/// The blocks of keys, among `blocks`, that lie in `segment`.
KeyRange blocks_in_segment(const Dim& segment, const KeyRange& blocks);

/// The columns of a panel.
struct PanelWidths {
  std::int64_t keys;
  std::int64_t values;
};

/// A vector of f32 from one row of keys or values, from `column` on.
loop::PrimExpr load_widened(Kernel& kernel, const View& matrix, const Dim& row, const Dim& column, const Lanes& lanes);

class KeySource {
 public:
  KeySource(const AttentionAccess& access, Dim block_length)
      : access_(access), block_length_(std::move(block_length)) {}
  virtual ~KeySource() = default;

  /// No block has more positions.
  const Dim& block_length() const { return block_length_; }
  /// The numbers of the blocks that hold these positions.
  KeyRange blocks_of(const KeyRange& positions) const;
  virtual KeyBlock block(const Dim& sequence, const Dim& kv_head, const Dim& number) const = 0;

  /// True if the microkernel can read the keys, which takes a position in each lane.
  virtual bool has_key_panels() const { return true; }
  /// For a microkernel of `rows`.
  virtual PanelWidths panel_widths(int rows) const;

 protected:
  const AttentionAccess& access_;
  Dim block_length_;
};

class PagedKeys final : public KeySource {
 public:
  explicit PagedKeys(const AttentionAccess& access);
  KeyBlock block(const Dim& sequence, const Dim& kv_head, const Dim& number) const override;

 private:
  View keys_;
  View values_;
};

/// Dense or ragged keys, read where they lie.
class KeysInPlace final : public KeySource {
 public:
  KeysInPlace(const AttentionAccess& access, const Dim& block_length);

  /// True if vectors can be loaded from the keys and from the values, so that reading them in place is fast.
  bool is_contiguous() const;
  KeyBlock block(const Dim& sequence, const Dim& kv_head, const Dim& number) const override;
  bool has_key_panels() const override { return !is_contiguous_along(3, keys_); }

 private:
  /// The past, if there is one, and the rest.
  using KeyParts = std::vector<View>;

  static bool is_contiguous_along(int axis, const KeyParts& parts);

  KeyParts keys_;
  KeyParts values_;
};

/// Dense or ragged keys, copied to panels of f32 that the microkernel streams through. That pays for many queries.
class PackedKeys final : public KeySource {
 public:
  /// Generates the loop that packs them. Blocks have at least `block_length` positions.
  PackedKeys(const AttentionAccess& access, const Dim& block_length, int rows);

  KeyBlock block(const Dim& sequence, const Dim& kv_head, const Dim& number) const override;
  PanelWidths panel_widths(int /*rows*/) const override { return widths_; }

 private:
  void copy_to_panels(const View& from, const Dim& depth, const Dim& columns, std::int64_t width,
                      const loop::PrimExpr& to) const;
  void transpose_to_panels(const KeyBlock& from, const loop::PrimExpr& to) const;
  Dim slot_floats() const { return access_.depth() + round_up(access_.width(), widths_.values); }

  PanelWidths widths_;
  KeysInPlace source_;
  Dim slots_;  ///< Positions for each KV head of each entry of the batch, padding included.
  loop::PrimExpr memory_;
};

}  // namespace planish::kernels
