#pragma once

#include "ir/loop/builder.h"

namespace planish::kernels {

/// Transposes a square of vectors in registers, which is several times as fast as gathering elements into lanes.
void transpose_vectors(loop::Builder& builder, std::vector<loop::PrimExpr>& vectors);

}  // namespace planish::kernels
