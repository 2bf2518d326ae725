// State: tensors that a session keeps from one run to the next, such as a KV cache or a recurrent layer's memory.
//
// A state is an ordinary value, and a write gives a new version of it. Compiled code writes in place, so the compiler
// refuses a graph that reads a version which is no longer, or not yet, in memory.
#pragma once

#include <array>
#include <optional>

#include "ir/graph/op.h"

namespace planish::graph {

/// The first axis of a state counts the pages or the slots of a session. All states of one pool have the same count, so
/// one page number serves every layer. The values are those of PLANISH_PAGES and its kin.
enum class StatePool : std::uint8_t {
  /// Paged state. A page holds kPagePositions positions of a sequence. Rows are written where the graph says, so the
  /// same run can read them.
  pages,
  /// Recurrent state. A slot holds all that one sequence remembers. Rows are written only once the run has succeeded,
  /// because nothing could take such a write back.
  slots,
  /// Pages with a table of their own, for layers with a sliding window. A page that the window has left can be reused.
  window_pages,
};
inline constexpr std::array kStatePools{StatePool::pages, StatePool::slots, StatePool::window_pages};
inline constexpr std::int64_t kPagePositions = 64;

std::string name_of(StatePool pool);
/// The pool that a library lists a state in. Only a session that asks for it keeps window pages apart.
inline StatePool listed_pool(StatePool pool) { return pool == StatePool::window_pages ? StatePool::pages : pool; }
/// The name of the size that counts a pool's pages or slots.
inline std::string size_name_of(StatePool pool) { return "$" + name_of(pool); }

/// What the entries of a library must agree on to share a state.
struct StateType {
  std::string name;
  StatePool pool;
  ElementType dtype;
  Extents shape;            ///< Of one page or slot.
  std::int64_t window = 0;  ///< In window pages, how many positions a row sees.

  bool operator==(const StateType&) const = default;
};

/// What the interpreter carries from run to run, as a session does.
struct SessionState {
  std::int64_t length = 0;  ///< Of the session's own sequence.
  std::map<StatePool, std::int64_t> pool_sizes;
  std::map<std::string, HostTensor> tensors;  ///< By the state's name. The pages or slots that one lacks hold zeros.
};

}  // namespace planish::graph

namespace planish::ops {

extern const graph::OpDef kState, kWriteRows, kCommitState;
constexpr graph::AttributeKey<ElementType> kLowPrecisionAttr{"may_narrow_to"};

/// The size that counts the pages or the slots of a session.
Dim pool_size(graph::Graph& graph, graph::StatePool pool);

/// The state `name` as it is when the run starts: [pages or slots, unit.shape...]. New pages and slots hold zeros.
/// Code that is not exact stores it as `low_precision`, which each of its readers must then take.
graph::Value declare_state(graph::Graph& graph, const std::string& name, graph::StatePool pool,
                           const graph::TensorType& unit, std::optional<ElementType> low_precision = {});
graph::Value declare_state(graph::Graph& graph, const graph::StateType& type,
                           std::optional<ElementType> low_precision = {});

/// Where each row of a write goes. Both are i64[rows].
struct RowPlaces {
  graph::Value units;         ///< The page or the slot.
  graph::Value offsets = {};  ///< The position within it, or none if a row fills it.
};

/// The next version of `state`, with `rows` at `places`. The offsets count along `axis` of the state, which `rows`
/// lacks. Floats are rounded to the state's type. The run fails if a place does not exist or is named twice.
graph::Value write_rows(graph::Value state, graph::Value rows, const RowPlaces& places, int axis = 0);

/// Makes `version` what the session's next run starts from. Each state that is written needs this once.
void commit_state(graph::Value version);

/// Describes the state that `version` is a version of.
graph::StateType state_type(graph::Value version);

}  // namespace planish::ops
