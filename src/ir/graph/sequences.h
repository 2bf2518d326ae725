// The sequence inputs: where the rows of a run belong, in their sequences and in the session's state.
//
// A graph that uses them compiles to two entries with one body. In the batched entry they follow the graph's own
// inputs. In the plain entry the session supplies them, for its own sequence: the rows follow the kPast positions of
// earlier runs, block i is in page i, and the slot is 0. Window pages are numbered likewise, unless the runtime reuses
// them.
#pragma once

#include <array>

#include "ir/graph/state.h"

namespace planish::graph {

/// In the order in which the batched entry takes them, and with the values that runtime/core/program.h gives them.
enum class SequenceInput : std::uint8_t { positions, sequences, block_table, slots, window_table };

/// The sizes that count the rows and the columns of the block table.
inline const std::string kSequenceCount = "sequences";
inline const std::string kBlockCount = "blocks";

/// The sequence inputs that `graph` has, in order.
std::vector<NamedValue> sequence_inputs(const Graph& graph);
/// The inputs of the batched entry: the graph's own, and then its sequence inputs.
std::vector<NamedValue> batched_inputs(const Graph& graph);
SequenceInput role_of(Value sequence_input);

}  // namespace planish::graph

namespace planish::ops {

extern const graph::OpDef kSequenceInput;

/// The rows of one sequence are consecutive, in rising positions.
struct SequenceRows {
  graph::Value positions;    ///< i64[rows]: each row's position in its sequence.
  graph::Value sequences;    ///< i64[rows]: each row's sequence, as a row of `block_table`.
  graph::Value block_table;  ///< i64[sequences, blocks]: the page that holds each block of kPagePositions positions.
};

/// The sequence inputs for `count` rows, which is a constant or a size of an input. The run fails unless the rows are
/// in order and each has a page for every block up to its own. The rest of the table may hold anything.
SequenceRows sequence_rows(graph::Graph& graph, const Dim& count);

/// The same rows with the window table as their block table. The run fails unless each has a window page for every
/// block among the last `window` positions up to its own.
SequenceRows in_window_pages(const SequenceRows& rows, std::int64_t window);

/// The messages of the graph's requirements that only rows can break which are out of order, lack a page, or share one
/// that they write.
std::set<std::string> faults_of_unsound_rows(const graph::Graph& graph);
/// The messages for a row that is written outside the pool, and for two rows that are written to one place.
std::array<std::string, 2> faults_of_places(graph::StatePool pool);

/// i64[sequences]: the slot of each sequence's recurrent state. The run fails if one does not exist.
graph::Value sequence_slots(const SequenceRows& rows);

/// i64[sequences + 1]: the first row of each sequence, or where it would be, and then the number of rows.
graph::Value sequence_starts(const SequenceRows& rows);

/// The page of each row, and its position in that page.
RowPlaces places_in_pages(const SequenceRows& rows);

/// i64[rows]: the length that each row's sequence has at the end of this run.
graph::Value sequence_lengths(const SequenceRows& rows);

/// The size kPast.
Dim past_length(graph::Graph& graph);

}  // namespace planish::ops
