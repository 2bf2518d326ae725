// Takes blocks apart into the fields that `Quantization` names, whatever order their file format keeps them in.
#pragma once

#include <array>
#include <cstdint>

#include "base/quantization.h"
#include "io/source.h"

namespace planish::io {

struct BlockParts {
  std::array<std::uint8_t, kLongestBlock> codes;
  std::array<std::uint8_t, 16> subscales;         ///< One for each group.
  std::array<std::uint8_t, 16> offset_subscales;  ///< One for each group.
  std::array<std::uint8_t, 8> scales;             ///< The bytes of one scale, or of two.
  std::array<std::uint8_t, 8> zero_points;        ///< The bytes of as many zero points or offsets.
  // In place of the codes, if the type has a grid.
  std::array<std::uint16_t, kLongestBlock / 4> points;  ///< The index of each.
  std::array<std::uint8_t, kLongestBlock / 8> flags;    ///< A bit for each element, which is 0 where it is a parity.
};

using SplitBlock = void (*)(const std::uint8_t* block, BlockParts& parts);

/// The code for the blocks of one GGUF type.
struct GgufCodec {
  SplitBlock split;
  void (*assemble)(const BlockParts& parts, std::uint8_t* block);
  /// `dequantize_blocks`, on the calling thread.
  void (*dequantize)(ElementType dtype, Bytes blocks, float* out);
};

/// `dtype` must be one of GGUF's types whose blocks are arrays of bits beside an f16 scale.
GgufCodec gguf_codec(ElementType dtype);
/// For the other types that have a `Quantization` and are not affine. Null for any other.
SplitBlock irregular_splitter(ElementType dtype);

class BlockSplitter {
 public:
  /// `dtype` must have a `Quantization`.
  explicit BlockSplitter(ElementType dtype);

  void operator()(const std::uint8_t* block, BlockParts& parts) const;

 private:
  const Quantization& type_;
  int length_;
  SplitBlock split_;  ///< Null for an affine type.
};

}  // namespace planish::io
