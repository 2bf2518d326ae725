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
};

/// The code for the blocks of one GGUF type.
struct GgufCodec {
  void (*split)(const std::uint8_t* block, BlockParts& parts);
  void (*assemble)(const BlockParts& parts, std::uint8_t* block);
  /// `dequantize_blocks`, on the calling thread.
  void (*dequantize)(ElementType dtype, Bytes blocks, float* out);
};

/// `dtype` must be one of GGUF's types that have a `Quantization`.
GgufCodec gguf_codec(ElementType dtype);

class BlockSplitter {
 public:
  /// `dtype` must have a `Quantization`.
  explicit BlockSplitter(ElementType dtype);

  void operator()(const std::uint8_t* block, BlockParts& parts) const;

 private:
  const Quantization& type_;
  int length_;
  decltype(GgufCodec::split) split_gguf_;  ///< Null for an affine type.
};

}  // namespace planish::io
