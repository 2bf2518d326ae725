// The primitives with which kernels prepare stored weights. A recipe names them, as it does those of
// graph/primitives.h.
#pragma once

#include "ir/graph/op.h"

namespace planish::kernels {

/// Lays out quantised weights as `BlockLayout` describes.
extern const graph::OpDef kPackBlocks;

}  // namespace planish::kernels
