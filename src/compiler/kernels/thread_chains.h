// Schedules the bands of a `bands` node. One band's kernels are too short to share among threads, which would pass its
// rows from cache to cache. Where the bands divide well among the threads, each thread therefore runs whole bands, as
// per-thread chains of kernel calls.
#pragma once

#include "compiler/kernels/program.h"

namespace planish::kernels {

struct LoweredBand {
  Commands calls;
  /// The temporaries from this number on were allocated for this band, so no other reads or writes them.
  int first_temporary;
};

/// A command that chooses at run time, by the number of threads, between per-thread chains and running each call on
/// all threads. Adds the chains' memory to `program`.
Command schedule_bands(Program& program, const std::vector<LoweredBand>& bands, const SizeValues& typical_sizes);

}  // namespace planish::kernels
