// What dequantising and the quantised product share.
#pragma once

#include "api/array/node.h"
#include "planish/quantized.h"

namespace planish::lazy {

/// The shape of the matrices that `w` stands for. Throws UserError, in the name of `operation`, unless its parts fit
/// each other and `format`.
Extents dequantized_shape(std::string_view operation, const QuantizedArray& w, const AffineFormat& format);

}  // namespace planish::lazy
