#pragma once

#include "api/array/node.h"

namespace planish::lazy {

using Bilinear = std::function<array(const array&, const array&)>;

/// Extends `of`, which is linear in each operand and takes real numbers, to bool and complex ones. Operands of two
/// float types reach `of` as they are. Others are promoted.
array bilinear(const array& a, const array& b, const Bilinear& of);

}  // namespace planish::lazy
