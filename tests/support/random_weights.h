// Quantised weights of every type, and activations to multiply them by.
#pragma once

#include <array>

#include "base/quantization.h"
#include "support/random_graph.h"

namespace planish::test {

inline constexpr std::array kGgufTypes{ElementType::q4_0, ElementType::q4_1, ElementType::q5_0,   ElementType::q5_1,
                                       ElementType::q8_0, ElementType::q2_k, ElementType::q3_k,   ElementType::q4_k,
                                       ElementType::q5_k, ElementType::q6_k, ElementType::iq4_nl, ElementType::iq4_xs};
inline constexpr std::array kFp4AndTernaryTypes{ElementType::mxfp4, ElementType::nvfp4, ElementType::tq1_0,
                                                ElementType::tq2_0, ElementType::q1_0,  ElementType::q2_0};
inline constexpr std::array kGridTypes{ElementType::iq1_s,  ElementType::iq1_m, ElementType::iq2_xxs,
                                       ElementType::iq2_xs, ElementType::iq2_s, ElementType::iq3_xxs,
                                       ElementType::iq3_s};
inline constexpr std::array kFp8Types{ElementType::fp8_g32, ElementType::fp8_g128, ElementType::mxfp8};

/// Random bytes, so every code and subscale occurs. Blocks are drawn again until their scales are sane.
graph::Value random_blocks(Case& made, ElementType dtype, const Extents& shape);
/// Both are [37, 256] with random parts, so every code and zero point occurs.
graph::Value random_affine(Case& made, int bits, int group, ElementType scale_type, ZeroPoint zero_point);
graph::Value random_with_offsets(Case& made, int bits, int group, ElementType scale_type);

/// Rows that rounding to 8 bits does not change, so that any error is the kernel's.
HostTensor rounded_activations(Case& made, std::int64_t rows, std::int64_t depth, float largest_code = 127);
/// The same as an input, whose number of rows is free.
graph::Value rounded_rows(Case& made, std::int64_t rows, std::int64_t depth, float largest_code = 127);
/// Positions among 37 rows, two of which must be clamped.
graph::Value some_positions(Case& made);

}  // namespace planish::test
