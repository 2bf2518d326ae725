// The graph passes of the pipeline.
#pragma once

#include "compiler/driver/options.h"

namespace planish::compiler {

struct Pass {
  /// Names the pass's dump, and its tests: tests/compiler/passes/NAME_test.cpp.
  const char* name;
  graph::GraphPtr (*run)(const graph::Graph&, const Options&);
  bool (*applies)(const Options&) = [](const Options& options) { return options.code.level > 0; };
};

/// In the order in which `optimize` runs them.
std::vector<Pass> all_passes();

}  // namespace planish::compiler
