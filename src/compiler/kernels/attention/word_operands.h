// The operands of attention as dot groups of words, for a kernel that has its queries in lanes.
//
// Each column of a block's keys or values has its own scale, so a loud channel costs the others nothing. The queries
// take over the keys' scales, and then each has one of its own. No sum can overflow.
#pragma once

#include "compiler/kernels/attention/bf16_operands.h"

namespace planish::kernels {

/// The largest code of a value. The weights get the bits that are left.
inline constexpr std::int64_t kLargestValueWord = 2047;

/// The largest code of a key or a query.
std::int64_t largest_key_word(std::int64_t depth);

/// Returns whether the kernel multiplies in words.
bool rounds_to_words(const AttentionAccess& access);

/// Returns whether every lane of `magnitudes` is finite.
loop::PrimExpr are_finite(const loop::PrimExpr& magnitudes);

struct RowsInWords {
  View codes;            ///< Laid out as by `keys_in_bf16` or `values_in_bf16`.
  loop::PrimExpr sizes;  ///< The largest magnitude of each column.
  /// False if a number is not finite, or many of a row or of a column keep few bits beside larger ones.
  loop::PrimExpr are_faithful;
};

RowsInWords keys_in_words(Kernel& kernel, const RowsOfHead& keys);
RowsInWords values_in_words(Kernel& kernel, const RowsOfHead& values);

/// Rounds one vector of `queries`, which are [depth, query], into the dot groups at `to`, whose rows lie as far apart.
/// Returns what turns their products with `keys` into floats.
loop::PrimExpr round_queries(Kernel& kernel, const View& queries, std::int64_t depth, const RowsInWords& keys,
                             const loop::PrimExpr& to);

/// Each lane of `first` and `second`, times `factor`, as a dot group in the bits of an f32.
loop::PrimExpr word_pairs(const loop::PrimExpr& first, const loop::PrimExpr& second, const loop::PrimExpr& factor);

}  // namespace planish::kernels
