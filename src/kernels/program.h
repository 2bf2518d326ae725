#pragma once

#include "graph/routine.h"
#include "target/target.h"

namespace planish::kernels {

/// Counts the changes to how weights are packed. `pack` serves a library by the rules that it was compiled under.
/// 2: Winograd may keep the taps.
constexpr int kNewestPacking = 2;

struct Options {
  Target target;
  bool exact = false;  ///< No Winograd, which rounds more and spreads a NaN over its tile.
  bool small = false;  ///< Packed weights are no larger than the model's own.
  /// 0 compiles each node alone into plain loops; 1 adds the passes and fusion, 2 the tuned generators, 3 Winograd.
  int level = 3;
  int packing = kNewestPacking;
};

struct BufferId {
  enum class Kind : std::uint8_t { input, weight, temporary, import, state };
  Kind kind;
  int index;
};

/// The address of element `offset` of a buffer.
struct Address {
  BufferId buffer;
  DType dtype;
  Dim offset;
};

/// One call of a kernel, which takes the session, then `addresses`, then `sizes`.
struct Step {
  std::string kernel;
  std::vector<Address> addresses;
  std::vector<std::string> sizes;

  std::string label;      ///< The model's name for its main node.
  std::string operators;  ///< What was fused: "conv+add+maximum".
  std::string algorithm;
  graph::TensorType result;
  Dim flops;  ///< Of the direct algorithm, in products only.
};

struct Command;
using Commands = std::vector<Command>;

/// What the host program does.
namespace command {

struct Call {
  int step;
};
/// Finds memory for a late temporary.
struct Reserve {
  int temporary;
  Dim bytes;
  bool keeps_contents = false;
};
struct GrowState {
  int state;
  Dim bytes;
};
struct Copy {
  Address to;
  Address from;
  Dim bytes;
};
/// All values are computed before any is set.
struct SetSizes {
  std::vector<std::pair<std::string, Dim>> values;
};
struct Measure {
  std::string size;
  Address from;
};
struct Require {
  int requirement;
};
struct Branch {
  Dim condition;
  Commands then;
  Commands otherwise;
};
struct Repeat {
  std::string iteration;
  Dim limit;
  Commands body;
  std::optional<Address> proceed;  ///< A bool, read after each iteration.
};

}  // namespace command

struct Command {
  std::variant<command::Call, command::Reserve, command::GrowState, command::Copy, command::SetSizes, command::Measure,
               command::Require, command::Branch, command::Repeat>
      action;
};

struct Temporary {
  Dim bytes;
  bool is_late;  ///< Its size is found during the run, so it has no place in the arena.
};

/// The size that holds a session's number of threads.
inline const std::string kThreads = "$threads";

/// The result of a kernel, or of a branch or a loop as a whole.
struct Trace {
  graph::Value value;
  std::string label;
  std::string operators;
  std::string algorithm;
  bool rounds_operands = false;
};

/// A graph as kernels, and the host program that calls them.
struct Program {
  std::vector<loop::Function> kernels;
  std::vector<Step> steps;
  std::vector<graph::Value> weights;  ///< In order of first use, so that prefetching runs on into the next.
  Commands commands;
  std::vector<Temporary> temporaries;
  /// Those that the inputs' shapes decide come first, and no command checks them.
  std::vector<graph::Requirement> requirements;
  std::size_t num_early_requirements = 0;
  std::vector<int> outputs;  ///< The temporary that holds each. No two share one.
  std::vector<graph::Import> imports;
  std::vector<Dim> state_bytes;
  Dim new_positions;  ///< What a run adds to the length of each state.
  std::vector<Trace> traces;
};

/// Adds the nodes that pack weights to `graph`, which must outlive the result. With `traces`, the kernels are the same,
/// but each one's result is copied to an output of its own, after the others.
Program lower(graph::Graph& graph, const Options& options, bool traces = false);

/// Whether it computes on narrower numbers than its type says: 8 bits beside quantised weights, or an f16 cache.
bool rounds_operands(const graph::Node& node, const Options& options);

}  // namespace planish::kernels
