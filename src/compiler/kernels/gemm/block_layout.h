// How quantised weights lie in memory: the packing, and the code that unpacks it.
#pragma once

#include "base/quantization.h"
#include "compiler/kernels/kernel.h"
#include "io/quant/block_parts.h"

namespace planish::kernels {

/// A dot group is four codes that are consecutive in K, which one lane of a byte instruction multiplies at once.
inline constexpr int kCodesInDotGroup = 4;
inline constexpr int kDotGroupsInSubblock = kSubblockLength / kCodesInDotGroup;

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
/// A panel is a sequence of blocks. A block holds its scales, its zero points or offsets if any, and its sub-blocks. A
/// sub-block holds its subscales if any, and then its codes in planes of 8, 4, 2 and 1 bits. Stored libraries rely on
/// these bytes, through the primitive `pack_blocks` in their recipes.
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
  std::int64_t block_bytes() const { return header_bytes() + subblocks_in_block() * subblock_bytes(); }

  /// The levels that `Unpacker` gives are bytes of this type, and no further from 0 than `largest_level`.
  ElementType level_type() const { return lowering_ > 0 ? ElementType::i8 : ElementType::u8; }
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

  BlockLayout(graph::Value weights, std::int64_t width, int lowering);
  std::int64_t scales_bytes() const { return width_ * type_->scales_in_block() * size_of(type_->scale_type); }
  std::int64_t header_bytes() const;
  int subscale_fields() const { return groups_in_subblock() * (type_->zero_point == ZeroPoint::offset ? 2 : 1); }
  std::int64_t subscale_bytes() const { return ceil_div(subscale_fields() * type_->subscale_bits, 8); }
  std::int64_t subblock_bytes() const { return width_ * (subscale_bytes() + kCodesInDotGroup * type_->bits); }
  void pack_block(const io::BlockParts& parts, std::int64_t column, std::byte* block) const;

  graph::Value weights_;
  const Quantization* type_;
  std::int64_t width_;
  int lowering_;  ///< Taken off whole-byte levels where the target multiplies signed bytes.
};

/// Reads `lanes` columns of one block, from `column` on.
class Unpacker {
 public:
  /// The weights of a group are scale * (level - zero) + offset. Each is f32.
  struct Factors {
    loop::PrimExpr scale;
    loop::PrimExpr zero;    ///< A literal, unless the type has zero points.
    loop::PrimExpr offset;  ///< No expression, unless the type has offsets.
  };

  /// What multiplies the sum of a group's products with levels, and what multiplies the sum of its activations unless
  /// the zero point is fixed.
  struct Scales {
    loop::PrimExpr of_products;
    loop::PrimExpr of_activations;
  };

  Unpacker(Kernel& kernel, const BlockLayout& layout, loop::PrimExpr block, Dim column, int lanes);

  /// An i32 for each lane, which holds the four levels of a dot group.
  loop::PrimExpr levels(const Dim& subblock, const Dim& dot_group) const;
  Factors factors(const Dim& subblock, int group) const;
  Scales scales(const Dim& subblock, int group) const;

 private:
  loop::PrimExpr read(ElementType dtype, const Dim& byte) const;
  loop::PrimExpr look_up(const loop::PrimExpr& codes) const;
  Dim subblock_start(const Dim& subblock) const { return layout_.header_bytes() + subblock * layout_.subblock_bytes(); }

  Kernel& kernel_;
  const BlockLayout& layout_;
  loop::PrimExpr block_;
  Dim column_;
  int lanes_;
  std::vector<Factors> header_;  ///< One for each scale of the block.
};

/// The weights for integer `levels`, with the bits that io::dequantize gives.
loop::PrimExpr dequantized(const loop::PrimExpr& levels, const Unpacker::Factors& factors);

}  // namespace planish::kernels
