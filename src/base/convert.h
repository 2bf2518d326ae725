#pragma once

#include <cstddef>

#include "base/tensor.h"

namespace planish {

/// Casts between any two types that are not stored in blocks, and shares the data if the type already matches.
///
/// To a float: rounds once, to nearest even. Float to integer: truncates and saturates, with NaN giving 0.
/// Integer to integer: wraps. To bool: `!= 0`. Complex to any other number: takes the real part.
HostTensor convert(const HostTensor& tensor, ElementType dtype);

/// The same on `count` elements in memory, which must be aligned for their types and must not overlap.
void convert_elements(ElementType from, const std::byte* in, ElementType to, std::byte* out, std::size_t count);

}  // namespace planish
