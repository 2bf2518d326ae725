#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Prefetches for a kernel that reads weights in one stream, and is about to read `bytes` of them from `position` on.
/// The next kernel's weights follow, so running past the end is of use.
void prefetch_stream(Kernel& kernel, const loop::PrimExpr& position, const Dim& bytes);

}  // namespace planish::kernels
