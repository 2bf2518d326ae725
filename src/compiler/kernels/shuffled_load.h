#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {

/// Loads a vector whose lanes lie in a few short stretches of memory, as a reversed, repeated or narrowly strided view
/// has them, by loading those stretches and shuffling. That is several times as fast as a gather. `position_of` gives
/// each lane's element. Returns no expression if the stretches are not known while compiling, or are more than
/// `most_stretches` or than half the lanes.
loop::PrimExpr load_by_shuffling(loop::Builder& builder, const loop::PrimExpr& pointer, const Lanes& lanes,
                                 const std::function<Dim(int lane)>& position_of, int most_stretches);

}  // namespace planish::kernels
