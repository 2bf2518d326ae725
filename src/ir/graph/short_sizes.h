#pragma once

#include "base/dim.h"

namespace planish::graph {

/// A size of the same value with a shorter formula, or else `size` itself.
///
/// A slice of a free axis clamps its ends to the axis, so its length names the axis's size several times. In a chain of
/// slices and concats the formula would then double with each step, although its value is as simple as ever: a roll
/// keeps the size, and any number of crops take one constant from it.
Dim shortened(const Dim& size);

}  // namespace planish::graph
