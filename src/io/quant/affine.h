// Affine quantisation by groups, which ONNX and MLX keep as separate tensors of codes, scales, and zero points or
// offsets.
#pragma once

#include "base/tensor.h"
#include "io/source.h"

namespace planish::io {

/// The parts of a matrix [N, depth]. Each tensor has a row for each of the N.
struct AffineParts {
  /// Bytes, or words that the codes fill without gaps. Codes of i8, and their zero points, are signed numbers of the
  /// type's bits.
  HostTensor codes;
  HostTensor scales;              ///< One for each group, of the type's scale type.
  const HostTensor* zero_points;  ///< Or offsets. Like the scales, or like the codes. Null if the type's is fixed.
  std::int64_t depth;
  std::int64_t group;  ///< A multiple of the type's.
  int per_byte;        ///< How many codes or integer zero points share a byte, from its lowest bits on.
};

/// Puts the parts together as blocks of the affine `dtype`. The elements that fill a row's last block are finite if its
/// last scale is.
HostTensor join_blocks(ElementType dtype, const AffineParts& parts);

/// `dequantize_blocks` for an affine type, on the calling thread.
void dequantize_affine(ElementType dtype, Bytes blocks, float* out);

}  // namespace planish::io
