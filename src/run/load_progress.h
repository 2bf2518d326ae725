#pragma once

#include "io/progress.h"
#include "planish/abi.h"

namespace planish::run {

/// Reports the opening of a compiled library, up to the last stage, which the caller reports when its model is ready.
/// A library's weights are packed and mapped as a whole, so they count as one tensor, named "weights".
io::ProgressMeter report_weights(const planish_model_info& library, const ProgressCallback& progress);

}  // namespace planish::run
