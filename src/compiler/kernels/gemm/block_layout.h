// How quantised weights lie in memory. unpacker.h has the code that reads them.
#pragma once

#include "compiler/kernels/gemm/block_codes.h"

namespace planish::kernels {

/// Returns whether kernels can multiply the type's levels as bytes. A target with signed bytes lowers the levels and
/// their zero point alike, which would round a real zero point, and which an offset cannot make up for exactly.
bool suits_byte_products(const Quantization& type);

/// Some cores with 64-byte vectors load or store only one in a cycle, so a tile there must use each load more often.
inline int vectors_in_block_tile(const Target& target) { return target.vector_bytes == 64 ? 4 : 2; }

/// The ops::StoredWeights of the kernel's anchor in a type that there are kernels for: floats, or one that has a
/// `Quantization`.
graph::Value supported_weights(const Kernel& kernel);

/// A panel holds `width` rows of the weights, which are columns of the result, as one stream with about the file's
/// bits for each weight. Every field is an array with an element for each column, so that a lane is a column and no
/// sum is horizontal. On a GPU, a thread's 16-byte load holds one word of four columns, and eight threads cover a
/// panel.
///
/// A panel is a sequence of blocks. A block holds its scales, its zero points or offsets if any, the codes that its
/// sub-blocks share if any, and those. A sub-block holds its subscales if any, and then its codes as a `CodeFormat` has
/// them. Stored libraries rely on these bytes, through the primitive `pack_blocks` in their recipes.
class BlockLayout {
 public:
  /// `weights` is [N, K] or [experts, N, K], and its type must have a `Quantization`.
  BlockLayout(const Target& target, graph::Value weights);

  const Quantization& type() const { return *type_; }
  std::int64_t width() const { return width_; }
  /// Of one expert.
  std::int64_t panels() const { return ceil_div(weights_.dim(-2).constant(), width_); }
  std::int64_t blocks() const { return weights_.dim(-1).constant() / info(weights_.dtype()).block_length; }
  std::int64_t subblocks_in_block() const { return info(weights_.dtype()).block_length / kSubblockLength; }
  /// How many consecutive elements of a sub-block share their scale, and how many such groups it has.
  int group_length() const { return std::min(type_->group, kSubblockLength); }
  int groups_in_subblock() const { return kSubblockLength / group_length(); }
  std::int64_t block_bytes() const { return width_ * subblock_place(subblocks_in_block()); }

  /// The levels that `Unpacker` gives are bytes of this type, and no further from 0 than `largest_level`. Floats are
  /// given as their codes.
  ElementType level_type() const {
    return lowering_ > 0 || type_->coding == Coding::e4m3 ? ElementType::i8 : ElementType::u8;
  }
  int largest_level() const { return lowering_ > 0 ? lowering_ : type_->highest_level(); }
  /// What every level is too high by, if the type has no zero points of its own.
  int fixed_zero() const { return type_->zero - lowering_; }

  /// u8[experts * panels, bytes]
  graph::Value packed() const;
  /// The layout of a node that `packed` made, and that node's result.
  static BlockLayout of(const graph::Node& packing);
  Shape packed_shape() const;
  HostTensor pack(const HostTensor& weights) const;

 private:
  friend class Unpacker;

  BlockLayout(graph::Value weights, std::int64_t width, int lowering, bool has_lone_codes);
  bool looks_up_levels() const;

  // Places and sizes in one column.
  std::int64_t zero_points_place() const { return std::int64_t{type_->scales_in_block()} * type_->scale_bytes(); }
  std::int64_t shared_place() const;
  template <class Number>
  Number subblock_place(const Number& subblock) const {
    return shared_place() + codes_->shared_bytes() + subblock * (subscale_bytes() + codes_->own_bytes());
  }
  int subscale_fields() const { return groups_in_subblock() * (type_->zero_point == ZeroPoint::offset ? 2 : 1); }
  /// 0 where the subscales fit the codes' spare bits.
  std::int64_t subscale_bytes() const;
  void pack_block(const io::BlockParts& parts, const FieldWriter& block) const;

  graph::Value weights_;
  const Quantization* type_;
  std::int64_t width_;
  int lowering_;         ///< Taken off the levels where the target multiplies signed bytes.
  bool has_lone_codes_;  ///< Floats of 8 bits are not in dot groups, since a CPU widens a vector of bytes fastest.
  std::shared_ptr<const CodeFormat> codes_;
};

}  // namespace planish::kernels
