#pragma once

#include <utility>

#include "compiler/kernels/knobs.h"
#include "ir/graph/routine.h"
#include "ir/graph/state.h"
#include "target/target.h"

namespace planish::kernels {

struct KernelOptions {
  Target target;
  bool exact = false;  ///< No rewrite that rounds differently from the model's own nodes.
  bool small = false;  ///< Packed weights are no larger than the model's own.
  /// 0 compiles each node alone into plain loops; 1 adds the passes and fusion, 2 the tuned generators, 3 Winograd.
  int level = 3;
  ElementType precision = ElementType::f32;  ///< Of the operands of products with weights: f32, bf16 or i8.
  Tuning tuning = {};
  /// Set for the older CPUs of a library, which read the weights as they are packed for the newest.
  std::optional<Target> newest = {};
  /// Set for a trial, whose kernels round as this target's would, even if they must emulate its instructions.
  std::optional<Target> imitated = {};

  const Target& rounding_target() const { return imitated ? *imitated : target; }
  const Target& packing_target() const { return newest ? *newest : target; }
  KernelOptions for_newest() const {
    KernelOptions result = *this;
    result.target = packing_target();
    result.newest.reset();
    return result;
  }
  KernelOptions for_older(const Target& cpu) const {
    KernelOptions result = *this;
    result.newest = std::exchange(result.target, cpu);
    return result;
  }
};

struct BufferId {
  enum class Kind : std::uint8_t { input, weight, temporary, import, state };
  Kind kind;
  int index;
};

/// The address of element `offset` of a buffer.
struct Address {
  BufferId buffer;
  ElementType dtype;
  Dim offset;

  bool is_temporary() const { return buffer.kind == BufferId::Kind::temporary; }
};

/// The algorithm of a step has this in its name if it multiplies words.
inline constexpr std::string_view kInWords = "16 bits";
/// The algorithm of an attention ends in this if it multiplies in bf16.
inline constexpr std::string_view kRoundsToBf16 = ", rounded to bf16";

/// One call of a kernel, which takes the session, then `addresses`, then `sizes`.
struct Step {
  std::string kernel;
  std::vector<Address> addresses;
  std::vector<std::string> sizes;

  std::string label;      ///< The model's name for its main node.
  std::string operators;  ///< What was fused: "conv+add+maximum".
  std::string algorithm;
  graph::TensorType result;
  Dim flops;          ///< Of the direct algorithm, in products only.
  std::string layer;  ///< The same for steps that do the same work on the same shapes. Empty without knobs.
  std::vector<KnobChoice> knobs;

  std::vector<std::string> fused_labels;        ///< The labels of all its nodes, each once.
  ElementType operand_type = ElementType::f32;  ///< The type in which a product multiplies.
  Dim bytes;                                    ///< Read and written, bar a product's weights. 0 if unknown.
};

struct Command;
using Commands = std::vector<Command>;

/// What the host program does.
namespace command {

struct CallKernel {
  int step;
};
/// Finds memory for a temporary of a data-dependent size.
struct Reserve {
  int temporary;
  Dim bytes;
  bool keeps_contents = false;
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
/// Calls that one thread makes in order, each kernel on that thread alone.
struct ThreadChain {
  std::vector<int> steps;
  std::map<int, Dim> offsets;  ///< Of the chain's own temporaries, in its thread's share of `ThreadChains::memory`.

  bool owns(const Address& address) const { return address.is_temporary() && offsets.contains(address.buffer.index); }
};
/// Per-thread chains that do not depend on each other, and so run at the same time.
struct ThreadChains {
  std::vector<ThreadChain> chains;
  int memory;
  Dim bytes_per_thread;
};

}  // namespace command

struct Command {
  std::variant<command::CallKernel, command::Reserve, command::Copy, command::SetSizes, command::Measure,
               command::Require, command::Branch, command::Repeat, command::ThreadChains>
      action;
};

struct Temporary {
  Dim bytes;
  bool is_data_dependent;           ///< The size is data-dependent, so the temporary is outside the arena.
  bool is_for_each_thread = false;  ///< Each thread has `bytes`, a constant, kThreadPitch apart.
};

/// The size that holds a session's number of threads.
inline const std::string kThreads = "$threads";
/// A size that the memory plan fixes: the bytes from one thread's scratch memory to the next one's.
inline const std::string kThreadPitch = "$thread_pitch";

/// The result of a kernel, or of a branch or a loop as a whole. A state's last version is not copied to an output,
/// since the session holds it after the run.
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
  Commands commit;  ///< The writes of recurrent state, which follow `commands` only if those succeed.
  std::vector<Temporary> temporaries;
  /// The first `num_early_requirements` follow from the inputs' shapes, so the plan checks them and no command does.
  std::vector<graph::Requirement> requirements;
  std::size_t num_early_requirements = 0;
  std::vector<int> outputs;  ///< The temporary of each output. No two outputs share one.
  std::vector<graph::Import> imports;
  std::vector<graph::StateType> states;
  std::vector<Trace> traces;
};

/// Which results a program also copies to outputs of their own, after the others. The kernels stay the same.
enum class Tracing : std::uint8_t {
  none,
  kernels,  ///< Each kernel outside regions. To see those of bands, apply `passes::inline_bands` first.
  bands,    ///< Only the result of each `bands` node, so the schedule is the one that ships.
};

/// Adds the nodes that pack weights to `graph`, which must outlive the result.
Program lower(graph::Graph& graph, const KernelOptions& options, Tracing tracing = Tracing::none);

/// True if a product of f32 is expected to be faster, or for `small` smaller, at the options' precision. Its rival is
/// Winograd's convolution, in words too if it `allows_words`.
bool gains_from_low_precision(const graph::Node& product, const KernelOptions& options, bool allows_words);

/// True if the target multiplies words faster than f32.
bool has_fast_words(const Target& target);

/// True if a convolution or an attention of f32 is expected to be fastest if its kernel rounds to 16 bits.
bool gains_from_rounding(const graph::Node& node, const KernelOptions& options);

/// Returns true if a node's kernel, or one in its regions, may round activations or recode weights, and so
/// computes in lower precision than its type says.
bool rounds_operands(const graph::Node& node, const KernelOptions& options);

}  // namespace planish::kernels
