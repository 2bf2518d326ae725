// Where the CPU's attention kernel finds keys and values: in the pages of a KV cache, where they lie in dense or
// ragged tensors, or in panels that it packs from those first. Each source hands them out a block at a time.
#pragma once

#include <optional>

#include "compiler/kernels/attention/access.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {

/// Consecutive positions of one KV head of one sequence.
struct KeyBlock {
  Dim first;  ///< The first position.
  Dim count;
  View keys;    ///< [position, depth], counted from the block's start, unless the source packs panels.
  View values;  ///< The same, [position, width].
  /// Where the next block starts, if it is contiguous and likely to come from memory.
  loop::PrimExpr next_keys = {};
  loop::PrimExpr next_values = {};
};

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

  /// Whether the microkernel can read the keys, which takes a position in each lane.
  virtual bool has_key_panels() const { return true; }
  /// The width of the panels for a microkernel of `rows`.
  virtual std::int64_t key_panel_width(int rows) const;
  virtual std::int64_t value_panel_width(int rows) const;
  /// `columns` positions from `first`, which is a multiple of the panels' width.
  virtual Panel key_panel(const KeyBlock& block, const Dim& first, std::int64_t columns) const;
  /// The same for columns of the values.
  virtual Panel value_panel(const KeyBlock& block, const Dim& first, const Dim& columns) const;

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

  /// Whether vectors can be loaded from the keys and from the values, so that reading them in place is fast.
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
  std::int64_t key_panel_width(int /*rows*/) const override { return key_columns_; }
  std::int64_t value_panel_width(int /*rows*/) const override { return value_columns_; }
  Panel key_panel(const KeyBlock& block, const Dim& first, std::int64_t columns) const override;
  Panel value_panel(const KeyBlock& block, const Dim& first, const Dim& columns) const override;

 private:
  void pack(const KeyBlock& from, const KeyBlock& to) const;
  Dim slot_floats() const { return access_.depth() + round_up(access_.width(), value_columns_); }

  std::int64_t key_columns_;
  std::int64_t value_columns_;
  std::optional<KeysInPlace> source_;
  Dim slots_;  ///< Positions for each KV head of each entry of the batch, padding included.
  loop::PrimExpr memory_;
};

}  // namespace planish::kernels
