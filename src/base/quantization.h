// A quantised type as its parameters. Kernels read nothing else, so a type that these describe runs at its own size on
// every CPU.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace planish {

/// Every block that `Quantization` describes is made of sub-blocks of this many elements.
inline constexpr int kSubblockLength = 32;
inline constexpr int kLongestBlock = 256;
/// Affine types with offsets stop at this group, since ElementType has too few numbers left for longer ones.
inline constexpr int kLongestOffsetGroup = 64;

/// What a block stores beside each of its scales.
enum class ZeroPoint : std::uint8_t {
  fixed,    ///< Nothing: all blocks share the type's `zero`.
  integer,  ///< A zero point in a byte.
  real,     ///< A zero point of the scale's type.
  offset,   ///< A number of the scale's type that is added after scaling, as in GGUF's Q4_1.
};

/// An element is scale * (level - zero point) + offset. Its level is its code, or the codebook's entry for that code.
///
/// GGUF's K types have one scale and one offset for a whole block. Each group multiplies them by small integers of its
/// own, the subscales: the scale by (subscale - subscale_zero), and the offset by a second subscale.
struct Quantization {
  int bits;
  int group;  ///< How many consecutive elements share a scale: 16, or a multiple of a sub-block.
  ElementType scale_type;
  ZeroPoint zero_point;
  int zero = 0;  ///< The zero point if that is fixed, and otherwise 0.
  int subscale_bits = 0;
  int subscale_zero = 0;
  std::span<const std::uint8_t> codebook = {};  ///< In rising order.

  int highest_level() const { return codebook.empty() ? (1 << bits) - 1 : codebook.back(); }
  /// How many scales of `scale_type` a block has, and as many zero points or offsets.
  int scales_in_block() const { return subscale_bits == 0 && group < kSubblockLength ? kSubblockLength / group : 1; }
  /// The size of one zero point or offset.
  int zero_point_bytes() const;
};

/// Null for a type that is not quantised, or whose blocks these parameters cannot describe.
const Quantization* quantization_of(ElementType dtype);

/// The type of affine quantisation by groups, which has no enumerator and no file format of its own. `bits` is 2, 4 or
/// 8, `group` a power of two from 16 to kLongestBlock, and `scale_type` f32, f16 or bf16. A fixed zero point is
/// 2^(bits - 1). Types with offsets have 1 to 6 or 8 bits, and groups of 32 or kLongestOffsetGroup.
///
/// A block is one group, or two groups of 16. It holds its scales, then its zero points or offsets, then its codes
/// without gaps from the lowest bits of the first byte on.
ElementType affine_type(int bits, int group, ElementType scale_type, ZeroPoint zero_point);
bool is_affine(ElementType dtype);
/// What `info` returns for an affine type.
const ElementTypeInfo& affine_info(ElementType dtype);

/// The codebook of GGUF's IQ4 types.
inline constexpr std::array<float, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                  1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace planish
