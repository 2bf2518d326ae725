// The graph passes of the pipeline.
#pragma once

#include "compiler/driver/options.h"
#include "compiler/passes/int8.h"

namespace planish::compiler {

struct PipelinePass {
  /// Names the pass's dump, and its tests: tests/compiler/passes/NAME_test.cpp.
  const char* name;
  graph::GraphPtr (*run)(const graph::Graph&, const Options&);
  bool (*applies)(const Options&) = [](const Options& options) { return options.code.level > 0; };
};

/// In the order in which `optimize` runs them.
std::vector<PipelinePass> all_passes();

/// What int8 can narrow in a result of `optimize_in_floats`. Throws UserError if the options lack ranges that they
/// need.
passes::Int8Layers int8_layers(const graph::Graph& graph, const Options& options);

}  // namespace planish::compiler
