#pragma once

#include "base/dtype.h"
#include "planish/abi.h"

namespace planish::run {

planish_dtype to_abi(ElementType dtype);
ElementType from_abi(planish_dtype dtype);

}  // namespace planish::run
