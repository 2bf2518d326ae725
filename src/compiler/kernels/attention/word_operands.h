// The operands of attention as dot groups of words, for a kernel that has its queries in lanes.
//
// Each query, key and value has a scale of its own, so no row costs another its bits, masked or not. A value's scale
// is folded into its weights before those are rounded. No sum can overflow.
#pragma once

#include "compiler/kernels/attention/bf16_operands.h"

namespace planish::kernels {

/// The largest code of a value. The weights get the bits that are left.
inline constexpr std::int64_t kLargestValueWord = 2047;

/// The largest code of a key or a query.
std::int64_t largest_key_word(std::int64_t depth);

/// Returns whether the kernel multiplies in words.
bool rounds_to_words(const AttentionAccess& access);

struct RowsInWords {
  View codes;            ///< Laid out as by `keys_in_bf16` or `values_in_bf16`.
  loop::PrimExpr steps;  ///< What each row's codes are multiplied by.
  /// The largest step. It is infinite if a row is not finite, is tiny, or has many numbers that keep few bits.
  loop::PrimExpr coarsest;
  loop::PrimExpr column_shares = {};  ///< A further factor of each column of values, at most 1.
};

RowsInWords keys_in_words(Kernel& kernel, const RowsOfHead& keys);
RowsInWords values_in_words(Kernel& kernel, const RowsOfHead& values);

/// Rounds one vector of `queries`, which are [depth, query], into the dot groups at `to`, whose rows lie as far apart.
/// The row after those gets their steps. Returns the coarsest, as in `RowsInWords`.
loop::PrimExpr round_queries(Kernel& kernel, const View& queries, std::int64_t depth, const loop::PrimExpr& to);

/// The condition that words keep the results of queries, whose coarsest step is given, with these keys and values.
loop::PrimExpr are_faithful(const loop::PrimExpr& of_queries, const RowsInWords& keys, const RowsInWords& values);

/// Each lane of `first` and `second`, times `factor`, as a dot group in the bits of an f32.
loop::PrimExpr word_pairs(const loop::PrimExpr& first, const loop::PrimExpr& second, const loop::PrimExpr& factor);

}  // namespace planish::kernels
