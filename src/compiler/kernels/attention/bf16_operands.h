// The operands of attention as dot groups of bf16, for a kernel that has its queries in lanes.
#pragma once

#include "compiler/kernels/attention/access.h"

namespace planish::kernels {

/// Returns whether the kernel multiplies in bf16.
bool rounds_to_bf16(const AttentionAccess& access);

/// Each lane of `first` and `second` as a dot group, in the bits of an f32.
loop::PrimExpr bf16_pairs(Kernel& kernel, const loop::PrimExpr& first, const loop::PrimExpr& second);

/// Some keys or values of one head, and the memory for a rounded copy of `most` such rows.
struct RowsOfHead {
  View rows;  ///< [row, column]
  Dim count;
  std::int64_t most;
  std::int64_t columns;
  Dim worker;
};

/// Returns [key, depth].
View keys_in_bf16(Kernel& kernel, const RowsOfHead& keys);
/// Returns [pair of keys, column], with the address of each dot group. An odd last key is paired with zeros.
View values_in_bf16(Kernel& kernel, const RowsOfHead& values);

}  // namespace planish::kernels
