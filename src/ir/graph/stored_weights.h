// `matmul` and `gather` on weights that keep the type that their file has: quantised, f16, bf16 or f32.
#pragma once

#include "ir/graph/ops.h"

namespace planish::ops {

/// A matrix [N, K] that is known before the run, or a stack [experts, N, K] of them. Quantised blocks lie along K.
/// Kernels read the stored type, and a matrix that both `matmul` and `gather` take is packed once.
struct StoredWeights {
  Value matrix;
  /// For a stack: the i64 number of the expert that each row of the result uses. Numbers are clamped to the stack, and
  /// only the chosen experts are read.
  Value experts = {};
  /// Unless this is set or the code is compiled to be exact, a quantised type allows kernels two liberties: to round
  /// activations to 8 bits, and to recode the weights if they have no kernel for the type. Unless the code is exact,
  /// f16 and bf16 allow them to round both sides to 16 bits.
  bool is_exact = false;
  /// The result would suffer even if a mild outlier made its neighbours' rounding coarse, as logits do.
  bool fears_outliers = false;
};

/// f32[..., K] by the transpose of the weights, which gives f32[..., N].
Value matmul(Value x, const StoredWeights& weights);

extern const OpDef kGather;
/// f32[positions..., K]: the rows that the i64 `positions` name. Positions are clamped.
Value gather(const StoredWeights& weights, Value positions);

/// Returns whether `node` is a `matmul` or a `gather` on StoredWeights.
bool reads_stored_weights(const graph::Node& node);
StoredWeights stored_weights_of(const graph::Node& node);
/// Returns whether `node` is a matmul of [..., m, k] by [..., k, n], the only form whose right operand a pass may
/// rewrite.
bool is_dense_matmul(const graph::Node& node);
/// Returns whether `node` is a dense matmul or a convolution of the run, whose right operand is known before it.
bool multiplies_by_weights(const graph::Node& node);

extern const OpDef kRecode;
/// Stored weights in another type, quantised or not.
Value recode(Value weights, ElementType dtype);

/// A matrix [N, depth] in affine quantisation, as separate tensors that are known before the run. Each has N rows.
struct AffineMatrix {
  Value codes;   ///< u8, or i8 for signed codes, or u32 words that packed codes fill without gaps.
  Value scales;  ///< f32, f16 or bf16, one for each `group` elements of a row.
  /// Of the scales' type, or laid out like the codes. Without them, zero is the middle of the codes' range.
  Value zero_points;
  std::int64_t depth;
  std::int64_t bits;   ///< 2, 4 or 8. With offsets also 1, 3, 5 or 6.
  std::int64_t group;  ///< A multiple of 16, or with offsets of 32.
  bool is_packed;      ///< Codes fill their bytes from the lowest bits on, rather than take a byte each.
  /// In place of zero points, numbers of the scales' type that are added after scaling. They need codes in words.
  Value offsets = {};
};

extern const OpDef kJoinBlocks;
/// The same matrix as one value of a quantised type, whose rows are filled up to whole blocks with finite numbers.
Value join_blocks(const AffineMatrix& matrix);

// For the definition of kMatmul.
std::vector<graph::TensorType> infer_stored_matmul(const graph::Node& node);
std::vector<HostTensor> stored_matmul_reference(const graph::ReferenceCall& call);

}  // namespace planish::ops
