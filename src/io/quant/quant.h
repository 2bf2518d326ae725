#pragma once

#include <span>

#include "base/tensor.h"
#include "io/source.h"

/// Block quantisation. A block holds consecutive elements along the innermost axis.
namespace planish::io {

/// Gives f32, with the same bits as ggml and the `gguf` package. Every quantised type is supported.
HostTensor dequantize(const HostTensor& tensor);
void dequantize_blocks(ElementType dtype, Bytes blocks, float* out);

/// q4_0, q4_1, q5_0, q5_1, q8_0 and q2_k to q6_k.
std::span<const ElementType> quantization_targets();

/// Searches each block for its best scales, on all cores. The result does not depend on their number.
/// Throws UserError for NaN, an infinity, or a value too large for an f16 scale.
HostTensor quantize(const HostTensor& f32_tensor, ElementType dtype);
void quantize_blocks(ElementType dtype, std::span<const float> values, std::byte* out);

/// The same numbers as blocks of mxfp8 whose scales are 1. The rows of the f8e4m3 `codes` must be whole blocks.
HostTensor as_mxfp8(const HostTensor& codes);

/// The GGUF type with the same codes as one from before GGUF, if there is one.
std::optional<ElementType> successor_of(ElementType old);
/// Rewrites blocks as their successor. The codes are kept; f32 scales are rounded to f16.
void upgrade_blocks(ElementType old, Bytes blocks, std::byte* out);

}  // namespace planish::io
