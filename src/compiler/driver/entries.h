// A library's entries: graphs that are compiled together, and share their weights, their kernels and a session's state.
#pragma once

#include "compiler/kernels/memory_plan.h"

namespace planish::compiler {

inline const std::string kMainEntry = "main";

struct EntryGraph {
  std::string name;
  const graph::Graph* graph;
};

/// The graphs of one library, which must outlive this. A session starts with the first.
class EntryGraphs {
 public:
  /// A lone graph is the entry "main".
  EntryGraphs(const graph::Graph& graph) : list_{{kMainEntry, &graph}} {}  // NOLINT(google-explicit-constructor)
  /// Throws UserError unless the names are C identifiers.
  explicit EntryGraphs(std::vector<EntryGraph> list);

  const std::vector<EntryGraph>& list() const { return list_; }

 private:
  std::vector<EntryGraph> list_;
};

/// One graph after the passes and lowering.
struct EntryBody {
  std::string name;
  const graph::Graph* graph;
  std::vector<kernels::Program> programs;     ///< For the target, and then for each of its older CPUs.
  std::vector<kernels::MemoryPlan> memories;  ///< Of each program.
};
using EntryBodies = std::vector<EntryBody>;

/// An entry as callers see it.
struct EntrySignature {
  std::string name;
  std::size_t body;
  std::vector<graph::NamedValue> inputs;
};

/// An entry for each body, and then a batched one for each that has sequence inputs: "batch" for "main", and otherwise
/// NAME_batch. Throws UserError if two have the same name.
std::vector<EntrySignature> entry_signatures(const EntryBodies& bodies);

/// The states of all bodies, each once. Throws UserError if two bodies give one name different types.
std::vector<graph::StateType> shared_states(const EntryBodies& bodies);

/// Moves every kernel into the first body's programs, and keeps one of those that are identical.
void share_kernels(EntryBodies& bodies);

/// Makes weights that are computed alike from the same tensors one value, of the graph that is returned.
graph::GraphPtr share_weights(EntryBodies& bodies);

}  // namespace planish::compiler
