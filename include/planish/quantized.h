// Lazy arrays in MLX's affine quantisation, and products with them. See docs/array-layers.md.
#pragma once

#include "planish/array.h"

#pragma GCC visibility push(default)
namespace planish {

/// Each `group_size` consecutive elements of a row have a scale and a bias, and an element is scale * code + bias.
struct AffineFormat {
  int group_size = 64;  ///< 32, 64 or 128.
  int bits = 4;         ///< Of a code: 1 to 6, or 8.
};

/// The parts of matrices [..., rows, columns].
struct QuantizedArray {
  array words;   ///< uint32[..., rows, columns * bits / 32], which a row's codes fill from the lowest bit on.
  array scales;  ///< [..., rows, columns / group_size]
  array biases;  ///< Like the scales.
};

/// The scales and the biases get the type of `w`. Those of a group that holds a NaN are NaN.
QuantizedArray quantize(const array& w, const AffineFormat& format = {});
/// By default, the result has the type of the scales and the biases.
array dequantize(const QuantizedArray& w, const AffineFormat& format = {}, std::optional<Dtype> dtype = {});
/// The product of `x` and the transpose of `w`, or `w` itself. Leading axes broadcast, as in `matmul`.
/// The first product with a transpose packs `w` for its kernel, and `w.words` keeps that copy for later ones.
array quantized_matmul(const array& x, const QuantizedArray& w, bool transpose = true, const AffineFormat& format = {});

}  // namespace planish
#pragma GCC visibility pop
