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

/// What a block stores beside each of its scales.
enum class ZeroPoint : std::uint8_t {
  fixed,    ///< Nothing: all blocks share the type's `zero`.
  integer,  ///< A zero point in a byte.
  real,     ///< A zero point of the scale's type.
  offset,   ///< A number of the scale's type that is added after scaling, as in GGUF's Q4_1.
};

/// How a block holds its codes.
enum class Coding : std::uint8_t {
  plain,  ///< Each takes `bits` bits.
  trits,  ///< Each is 0, 1 or 2, and five take a byte.
  grid,   ///< Several are one point of a `PointGrid`.
  e4m3,   ///< Each is an f8e4m3, whose value is its level.
};

/// What a group's subscale s multiplies the block's scale by.
enum class Subscale : std::uint8_t {
  integer,  ///< s - subscale_zero
  odd,      ///< 2s + 1
  e4m3,     ///< The value of s as an f8e4m3 without a sign. The block then stores no scale.
};

/// GGUF's IQ1 to IQ3 types store the index of a point, which gives `length` consecutive codes their lower three bits.
/// The fourth bit of a code is a flag: the element's sign, or in the IQ1 types that of a small shift. The points are in
/// io/quant/codebooks.h.
struct PointGrid {
  int length = 0;  ///< 4 or 8.
  int index_bits = 0;
  /// How many flags a sub-block stores: 32, or 4 or 1 that neighbours share, or 28 if each eighth is the parity of the
  /// seven before it.
  int flags = 0;
};

/// An element is unit * scale * (level - zero point) + offset. Its level is its code, or the codebook's entry for that
/// code.
///
/// GGUF's K types have one scale and one offset for a whole block. Each group multiplies them by small integers of its
/// own, the subscales: the scale as `Subscale` says, and the offset by a second subscale.
struct Quantization {
  int bits;   ///< Of a code, once it is unpacked.
  int group;  ///< How many consecutive elements share a scale: 16, or a multiple of a sub-block.
  ElementType scale_type;
  ZeroPoint zero_point;
  int zero = 0;  ///< The zero point if that is fixed, and otherwise 0.
  int subscale_bits = 0;
  int subscale_zero = 0;
  std::span<const std::uint8_t> codebook = {};
  float unit = 1;  ///< A power of two, which lets levels and subscales be integers.
  Subscale subscale = Subscale::integer;
  Coding coding = Coding::plain;
  PointGrid grid = {};

  /// Not for codes that are floats.
  int highest_level() const;
  /// How many scales of `scale_type` a block has, and as many zero points or offsets.
  int scales_in_block() const { return subscale_bits == 0 && group < kSubblockLength ? kSubblockLength / group : 1; }
  /// The size of one scale, and of one zero point or offset.
  int scale_bytes() const;
  int zero_point_bytes() const;
};

/// Null for a type that is not quantised, or whose blocks these parameters cannot describe.
const Quantization* quantization_of(ElementType dtype);

/// The type of affine quantisation by groups, which has no enumerator and no file format of its own. `bits` is 1 to 6
/// or 8, `group` a power of two from 16 to kLongestBlock, and `scale_type` f32, f16 or bf16. A fixed zero point is
/// 2^(bits - 1). Types with offsets have groups of 32 or more.
///
/// A block is one group, or two groups of 16. It holds its scales, then its zero points or offsets, then its codes
/// without gaps from the lowest bits of the first byte on.
ElementType affine_type(int bits, int group, ElementType scale_type, ZeroPoint zero_point);
bool is_affine(ElementType dtype);
/// What `parse_dtype` returns for a name that no enumerator has.
std::optional<ElementType> parse_affine_type(std::string_view name);
/// What `info` returns for an affine type.
const ElementTypeInfo& affine_info(ElementType dtype);

/// The codebook of GGUF's IQ4 types.
inline constexpr std::array<float, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                  1,    13,   25,  38,  53,  69,  89,  113};
/// The codebook of MXFP4 and NVFP4: twice the values of f4e2m1.
inline constexpr std::array<float, 16> kFp4Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

}  // namespace planish
