#pragma once

#include "compiler/kernels/program.h"

namespace planish::kernels {

/// Where temporaries go in the arena. Two share memory only if no step needs both.
///
/// The plan is an order rather than a set of offsets, so it holds for every value of the free sizes: a temporary
/// starts where the highest of those under it ends. It is chosen to be tight at the typical sizes.
struct MemoryPlan {
  struct ArenaPlace {
    int temporary;
    std::vector<int> under;
  };
  /// Each temporary comes after those under it.
  std::vector<ArenaPlace> entries;
  /// For each temporary of a data-dependent size, the number of its growing buffer. Such temporaries are outside the
  /// arena, and share a buffer if no step needs both.
  std::map<int, int> growing_buffers;
  /// With several threads, the arena starts with `thread_pitch` bytes for each, which hold that thread's scratch memory
  /// in every step, so that its cache lines never move between cores. This gives each temporary's offset there.
  std::map<int, std::int64_t> thread_offsets;
  std::int64_t thread_pitch = 0;
  /// The memory of a run at the typical sizes, on one thread.
  std::int64_t typical_bytes = 0;
};

MemoryPlan plan_memory(const Program& program, SizeValues typical_sizes);

}  // namespace planish::kernels
