// The graph passes of the pipeline.
#pragma once

#include "compiler/driver/options.h"

namespace planish::compiler {

struct PipelinePass {
  /// Names the pass's dump, and its tests: tests/compiler/passes/NAME_test.cpp.
  const char* name;
  graph::GraphPtr (*run)(const graph::Graph&, const Options&);
  bool (*applies)(const Options&) = [](const Options& options) { return options.code.level > 0; };
};

/// In the order in which `optimize` runs them.
std::vector<PipelinePass> all_passes();

}  // namespace planish::compiler
