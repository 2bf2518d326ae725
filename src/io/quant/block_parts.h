// Takes blocks apart into the fields that `Quantization` names, whatever order their file format keeps them in.
#pragma once

#include <array>
#include <cstdint>

#include "base/quantization.h"

namespace planish::io {

struct BlockParts {
  std::array<std::uint8_t, kLongestBlock> codes;
  std::array<std::uint8_t, 16> subscales;         ///< One for each group.
  std::array<std::uint8_t, 16> offset_subscales;  ///< One for each group.
  std::array<std::uint8_t, 8> scales;             ///< The bytes of one scale, or of two.
  std::array<std::uint8_t, 8> zero_points;        ///< The bytes of as many zero points or offsets.
};

class BlockSplitter {
 public:
  /// `dtype` must have a `Quantization`.
  explicit BlockSplitter(ElementType dtype);

  void operator()(const std::uint8_t* block, BlockParts& parts) const;

 private:
  const Quantization& type_;
  int length_;
  void (*split_gguf_)(const std::uint8_t* block, BlockParts& parts);  ///< Null for an affine type.
};

}  // namespace planish::io
