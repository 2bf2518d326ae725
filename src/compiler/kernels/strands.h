// The steps of a band are too short to share out: threads would pass its rows between their caches. So where the bands
// divide well among the threads, each takes whole ones.
#pragma once

#include "compiler/kernels/program.h"

namespace planish::kernels {

/// `last_steps` has the step that ends each band of one chain. Bands that share a step stay as they are.
void make_strands(Program& program, const std::vector<int>& last_steps, const SizeValues& typical_sizes);

}  // namespace planish::kernels
