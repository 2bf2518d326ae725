#pragma once

#include "ir/graph/graph.h"

namespace planish::graph {

struct SessionState;

/// The free sizes of a new session, for inputs of these types and shapes in the graph's order. Throws UserError if they
/// do not fit.
SizeValues bind_sizes(const Graph& graph, const std::vector<std::pair<ElementType, Extents>>& inputs);
SizeValues bind_sizes(const Graph& graph, const std::vector<HostTensor>& inputs);

/// What a run starts from.
struct RunStart {
  SizeValues sizes;
  std::map<Value, HostTensor> values;  ///< Of the inputs and the states.
};
/// `inputs` are the graph's own, or those of its batched entry. Throws UserError if they do not fit.
RunStart start_run(const Graph& graph, const std::vector<HostTensor>& inputs, const SessionState& session);

/// Sees the first result of each node.
using Observer = std::function<void(const Node&, const HostTensor&)>;

/// The reference, in the model's own arithmetic: each primitive is computed in f64, and its result is rounded to its
/// type. Results of type f16 and bf16 keep the precision of f32 until a cast rounds them, so they may come back as f32.
/// Inputs are in the graph's order. Throws UserError if they do not fit.
std::vector<HostTensor> interpret(const Graph& graph, const std::vector<HostTensor>& inputs,
                                  const Observer& observe = {});

/// The same in a session that has run before. A run that throws leaves `session` as it was.
std::vector<HostTensor> interpret(const Graph& graph, const std::vector<HostTensor>& inputs, SessionState& session,
                                  const Observer& observe = {});

/// The same for a region, whose sizes are known. Adds those that it defines.
std::vector<HostTensor> interpret_region(const Graph& graph, const std::vector<HostTensor>& inputs, SizeValues& sizes,
                                         const Observer& observe = {});

/// Computes a value that does not depend on the run, in the same arithmetic, and gives it in its declared type.
HostTensor precompute(Value value);

}  // namespace planish::graph
