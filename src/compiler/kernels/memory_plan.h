#pragma once

#include "compiler/kernels/program.h"

namespace planish::kernels {

/// Where temporaries go in the arena. Two share memory only if no step needs both.
///
/// The plan is an order rather than a set of offsets, so it holds for every value of the free sizes: a temporary
/// starts where the highest of those under it ends. It is chosen to be tight at the typical sizes.
struct MemoryPlan {
  struct Entry {
    int temporary;
    std::vector<int> under;
  };
  /// Each comes after those under it.
  std::vector<Entry> entries;
  /// Late temporaries share slots instead, each of which grows to the largest that it has held. By temporary.
  std::map<int, int> slots;
  /// With several threads, the arena starts with a stretch for each, which holds its scratch memory in every step. Its
  /// lines then never have to be taken from another core. Offsets in a stretch are by temporary.
  std::map<int, std::int64_t> thread_offsets;
  std::int64_t thread_pitch = 0;
  /// At the typical sizes, on one thread.
  std::int64_t typical_bytes = 0;
};

MemoryPlan plan_memory(const Program& program, SizeValues typical_sizes);

}  // namespace planish::kernels
