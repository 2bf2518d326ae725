#pragma once

#include "base/tensor.h"

namespace planish {

/// Copies the elements of `shape`, each `bytes` long, between memories that do not overlap. Strides count elements, and
/// may be negative, or in the source zero. The copy is blocked so that a transposition reads each cache line once.
void copy_strided(const Extents& shape, int bytes, const std::byte* from, const Extents& from_strides, std::byte* to,
                  const Extents& to_strides);

/// The strides of a row-major array. None is zero, even if the array is empty.
Extents row_major_strides(const Extents& shape);

}  // namespace planish
