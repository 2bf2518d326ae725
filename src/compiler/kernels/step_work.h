#pragma once

#include "compiler/kernels/program.h"
#include "compiler/passes/fusion.h"

namespace planish::kernels {

/// Fills in what a profile needs to know of the step that computes `result`: its nodes, its arithmetic and its memory
/// traffic. A step with an empty `group` is a copy.
void count_work(Step& step, graph::Value result, const passes::Group& group, const KernelOptions& options);

}  // namespace planish::kernels
