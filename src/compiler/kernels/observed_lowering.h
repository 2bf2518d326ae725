#pragma once

#include "compiler/kernels/program.h"

namespace planish::kernels {

using KernelObserver = std::function<void(const loop::Function&)>;

/// As `lower`, and shows `observe` each of the program's kernels in order, as soon as it has been generated.
Program lower_observed(graph::Graph& graph, const KernelOptions& options, const KernelObserver& observe,
                       Tracing tracing = Tracing::none);

}  // namespace planish::kernels
