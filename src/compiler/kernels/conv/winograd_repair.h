// Winograd's transforms mix all the pixels of a patch, so one NaN or infinity would spoil outputs that never read it.
// A patch with any such output is therefore computed again as a direct convolution. The taps for that are recovered
// from the transformed weights, so the library stores nothing more. Words would not give the sign of a small tap,
// which an infinity takes on, so a layer in words stores its taps in bf16 too.
#pragma once

#include "compiler/kernels/conv/winograd_layer.h"
#include "compiler/kernels/gemm/panels.h"

namespace planish::kernels {

/// Stores the outputs of the patch at `start` for the filters of one panel. `scratch` holds a vector for each output.
void repair_patch(Kernel& kernel, const WinogradLayer& given, const View& input, const Shape& start,
                  const Panels& panels, const Panel& panel, const Dim& first_filter, const loop::PrimExpr& scratch);

}  // namespace planish::kernels
