#include "compiler/driver/host_program.h"

#include "compiler/codegen/object.h"
#include "compiler/driver/replay.h"
#include "ir/graph/entropy.h"
#include "ir/graph/sequences.h"
#include "ir/loop/builder.h"
#include "runtime/core/program.h"

namespace planish::compiler {

using kernels::BufferId;
using loop::Builder;
using loop::PrimExpr;
namespace command = kernels::command;

namespace {

/// LLVM's time grows faster than a function's length, so long ones are cut up.
constexpr std::size_t kLongestFunction = 64;

const PrimExpr kSession = loop::variable(loop::kSession, loop::Type::pointer_to(ElementType::u8));
const PrimExpr kSizes = loop::variable("$sizes", loop::Type::pointer_to(ElementType::i64));
const PrimExpr kBuffers = loop::variable("$buffers", kSizes.type());
const PrimExpr kShapes = loop::variable("$shapes", kSizes.type());
const PrimExpr kSpans = loop::variable("$spans", kSizes.type());
const PrimExpr kVerdicts = loop::variable("$verdicts", kSizes.type());

void return_if_failed(Builder& builder, const PrimExpr& call) {
  const PrimExpr status = builder.let(call, "status");
  builder.branch(loop::logical_not(loop::equal(status, Dim(0))), [&] { builder.return_status(status); });
}

std::string prefix_of_cpu(std::size_t cpu) { return cpu == 0 ? "" : codegen::prefix_of_older(cpu - 1); }

class HostProgram {
 public:
  HostProgram(loop::IrModule& module, const EntryBody& body, std::size_t cpu, bool has_gpu)
      : module_(module),
        graph_(*body.graph),
        program_(body.programs.at(cpu)),
        memory_(body.memories.at(cpu)),
        has_gpu_(has_gpu),
        prefix_(prefix_of_cpu(cpu)),
        own_prefix_(host_function_name(body, cpu, "")),
        num_inputs_(std::ssize(batched_inputs(graph_))) {
    for (const std::string& name : size_names(graph_)) size_places_.emplace(name, std::ssize(size_places_));
    if (has_gpu) verdicts_ = deferred_verdicts(body);
    if (!verdicts_.empty()) settled_ = settled_checks(body);
  }

  void add_plan() {
    add_function("plan", {kSizes, kShapes, kSpans}, [&](Builder& builder) {
      in_pieces(builder, {kSizes}, program_.num_early_requirements, [&](Builder& piece, std::size_t i) {
        piece.branch(is_broken(i), [&] { piece.return_status(Dim(static_cast<std::int64_t>(i) + 1)); });
      });
      for_each_output_size([&](const Dim& position, const Dim& size) {
        builder.store(kShapes, position, graph_.is_data_dependent(size) ? Dim(-1) : value_of(size));
      });
      const std::vector<int> all = first_of_each_size(program_, memory_);
      const std::set<int> distinct(all.begin(), all.end());
      const std::vector<int> sized(distinct.begin(), distinct.end());
      in_pieces(builder, {kSizes, kSpans}, sized.size(), [&](Builder& piece, std::size_t i) {
        // In a branch that these sizes cannot take, a formula may be negative.
        const PrimExpr bytes = loop::maximum(checked_bytes(program_.temporaries[sized[i]].bytes), Dim(0));
        piece.store(kSpans, Dim(2L * sized[i] + 1), bytes);
      });
    });
  }

  void add_run_and_commit() {
    add_function("run", {kSession, kBuffers, kSizes, kShapes}, [&](Builder& builder) {
      emit(builder, program_.commands);
      for_each_output_size([&](const Dim& position, const Dim& size) {
        if (graph_.is_data_dependent(size)) builder.store(kShapes, position, value_of(size));
      });
    });
    add_function("commit", {kSession, kBuffers, kSizes, kShapes},
                 [&](Builder& builder) { emit(builder, program_.commit); });
  }

  void add_judge() {
    if (verdicts_.empty()) return;
    std::map<std::string, PrimExpr> values;
    for (const auto& [name, place] : size_places_) values[name] = loop::load(kSizes, place);
    for (std::int64_t i = 0; i < std::ssize(verdicts_); ++i)
      values[verdicts_[i].size] = loop::load(kVerdicts, Dim(i * kPlanishVerdictPitch));
    add_function("judge", {kSizes, kVerdicts}, [&](Builder& builder) {
      for (const auto& [action] : program_.commands) {
        const auto* require = std::get_if<command::Require>(&action);
        if (!require || settled_.requirements.contains(require->requirement)) continue;
        const PrimExpr slack = loop::expand(program_.requirements[require->requirement].non_negative,
                                            [&](const std::string& name) { return values.at(name); });
        builder.branch(loop::less(slack, Dim(0)), [&] { builder.return_status(Dim(require->requirement + 1)); });
      }
    });
  }

 private:
  /// Adds a function to the module, and returns a call of it.
  PrimExpr add_function(const std::string& name, const std::vector<PrimExpr>& parameters,
                        const std::function<void(Builder&)>& body) {
    loop::Function function{own_prefix_ + name};
    for (const PrimExpr& parameter : parameters) function.parameters.push_back({parameter->name, parameter.type()});
    Builder builder;
    body(builder);
    function.body = builder.finish();
    module_.functions.push_back(std::move(function));
    return loop::call(own_prefix_ + name, parameters);
  }

  void call_new_function(Builder& builder, const std::vector<PrimExpr>& parameters,
                         const std::function<void(Builder&)>& body) {
    return_if_failed(builder, add_function(fmt::format("host.{}", num_functions_++), parameters, body));
  }

  void in_pieces(Builder& builder, const std::vector<PrimExpr>& parameters, std::size_t count,
                 const std::function<void(Builder&, std::size_t)>& item) {
    for (std::size_t first = 0; first < count; first += kLongestFunction) {
      const auto fill = [&](Builder& piece) {
        for (std::size_t i = first; i < std::min(first + kLongestFunction, count); ++i) item(piece, i);
      };
      count <= kLongestFunction ? fill(builder) : call_new_function(builder, parameters, fill);
    }
  }

  /// Sizes live in memory, since a run changes the data-dependent ones.
  PrimExpr value_of(const Dim& size) const {
    return loop::expand(size, [&](const std::string& name) { return loop::load(kSizes, size_places_.at(name)); });
  }

  /// A product of free sizes may overflow, and then becomes a count that no allocator grants.
  PrimExpr checked_bytes(const Dim& bytes) const {
    constexpr std::int64_t kTooMany = std::int64_t{1} << 47;
    if (bytes.is_constant()) return bytes;
    PrimExpr estimate = loop::literal({ElementType::f64}, 0);
    for (const Dim::Term& term : bytes.terms()) {
      PrimExpr part = loop::literal({ElementType::f64}, static_cast<double>(term.coefficient));
      for (const Dim::Factor& factor : term.factors)
        part = part * loop::cast(value_of(Dim::from_atom(*factor)), ElementType::f64);
      estimate = estimate + part;
    }
    return loop::select(loop::less(estimate, loop::literal({ElementType::f64}, kTooMany)), value_of(bytes),
                        Dim(kTooMany));
  }

  PrimExpr is_broken(std::size_t requirement) const {
    return loop::less(value_of(program_.requirements[requirement].non_negative), Dim(0));
  }

  void for_each_output_size(const std::function<void(const Dim& position, const Dim& size)>& visit) const {
    std::int64_t position = 0;
    for (const graph::NamedValue& output : graph_.outputs()) {
      for (const Dim& size : output.value.shape()) visit(position++, size);
    }
  }

  /// The value to pass for a kernel's size parameter.
  PrimExpr size_argument(const std::string& name) const {
    return value_of(name == kernels::kThreadPitch ? memory_.thread_pitch : Dim::symbol(name));
  }

  PrimExpr pointer_to(const kernels::Address& address) const {
    std::int64_t slot = address.buffer.index;
    if (address.buffer.kind > BufferId::Kind::input) slot += num_inputs_;
    if (address.buffer.kind > BufferId::Kind::weight) slot += std::ssize(program_.weights);
    if (address.buffer.kind > BufferId::Kind::temporary) slot += std::ssize(program_.temporaries);
    if (address.buffer.kind > BufferId::Kind::import) slot += std::ssize(program_.imports);
    return within(loop::load(kBuffers, Dim(slot)), address);
  }

  PrimExpr within(const PrimExpr& buffer, const kernels::Address& address) const {
    return loop::address(loop::bit_cast(buffer, loop::Type::pointer_to(address.dtype)), value_of(address.offset));
  }

  /// Reads an element that a kernel wrote, from the GPU if it is there.
  PrimExpr read(Builder& builder, const kernels::Address& address) const {
    if (!has_gpu_) return loop::load(pointer_to(address), Dim(0));
    return_if_failed(builder,
                     loop::call("planish_rt_fetch", {kSession, pointer_to(address), Dim(size_of(address.dtype))}));
    const PrimExpr fetched = loop::call("planish_rt_arguments", {kSession});
    return builder.let(loop::load(loop::bit_cast(fetched, loop::Type::pointer_to(address.dtype)), Dim(0)));
  }

  void emit(Builder& builder, const kernels::Commands& commands) {
    in_pieces(builder, {kSession, kBuffers, kSizes}, commands.size(), [&](Builder& piece, std::size_t i) {
      std::visit([&](const auto& action) { this->emit(piece, action); }, commands[i].action);
    });
  }

  void emit(Builder& builder, const command::CallKernel& call) const {
    const kernels::Step& step = program_.steps[call.step];
    return_if_failed(builder, loop::call("planish_rt_begin_step", {kSession, Dim(call.step)}));
    std::vector<PrimExpr> arguments{kSession};
    for (const kernels::Address& address : step.addresses) arguments.push_back(pointer_to(address));
    for (const std::string& size : step.sizes) arguments.push_back(size_argument(size));
    const auto run = [&] { return_if_failed(builder, loop::call(prefix_ + step.kernel, arguments)); };
    settled_.steps.contains(call.step) ? unless_deferred(builder, run) : run();
  }

  void emit(Builder& builder, const command::Reserve& reserve) const {
    return_if_failed(builder,
                     loop::call("planish_rt_reserve",
                                {kSession, Dim(reserve.temporary), Dim(memory_.growing_buffers.at(reserve.temporary)),
                                 checked_bytes(reserve.bytes), Dim(reserve.keeps_contents ? 1 : 0)}));
  }

  void emit(Builder& builder, const command::Copy& copy) const {
    return_if_failed(builder, loop::call("planish_rt_copy",
                                         {kSession, pointer_to(copy.to), pointer_to(copy.from), value_of(copy.bytes)}));
  }

  void emit(Builder& builder, const command::SetSizes& set) const {
    std::vector<PrimExpr> values;
    values.reserve(set.values.size());
    for (const auto& [name, value] : set.values) values.push_back(builder.let(value_of(value)));
    for (std::size_t i = 0; i < values.size(); ++i)
      builder.store(kSizes, size_places_.at(set.values[i].first), values[i]);
  }

  void unless_deferred(Builder& builder, const std::function<void()>& body) const {
    if (verdicts_.empty()) {
      body();
      return;
    }
    const PrimExpr at_once = builder.let(loop::call("planish_rt_checks_at_once", {kSession}), "at_once");
    builder.branch(loop::equal(at_once, Dim(1)), body);
  }

  void emit(Builder& builder, const command::Measure& measure) const {
    unless_deferred(builder,
                    [&] { builder.store(kSizes, size_places_.at(measure.size), read(builder, measure.from)); });
  }

  void emit(Builder& builder, const command::Require& require) const {
    unless_deferred(builder, [&] {
      builder.branch(is_broken(require.requirement), [&] {
        builder.return_status(loop::call("planish_rt_refuse", {kSession, Dim(require.requirement)}));
      });
    });
  }

  void emit(Builder& builder, const command::Branch& branch) {
    builder.branch(
        loop::equal(value_of(branch.condition), Dim(0)), [&] { emit(builder, branch.otherwise); },
        [&] { emit(builder, branch.then); });
  }

  /// A kernel without a session keeps to its thread. One that can fail is never in a chain.
  void emit(Builder& builder, const command::ThreadChains& all) const {
    return_if_failed(builder, loop::call("planish_rt_begin_step", {kSession, Dim(-1)}));
    builder.for_threads("chain", std::ssize(all.chains), [&](const Dim& number, const Dim& worker) {
      const PrimExpr memory = pointer_to({{BufferId::Kind::temporary, all.memory}, ElementType::u8, 0});
      const PrimExpr share = builder.let(loop::address(memory, value_of(all.bytes_per_thread) * worker), "share");
      for (std::int64_t i = 0; i < std::ssize(all.chains); ++i)
        builder.branch(loop::equal(number, Dim(i)), [&] { emit_chain(builder, all.chains[i], share); });
    });
  }

  void emit_chain(Builder& builder, const command::ThreadChain& chain, const PrimExpr& share) const {
    const auto charge = [&](int step, const PrimExpr& since) {
      return builder.let(loop::call("planish_rt_charge_step", {kSession, Dim(step), since}), "clock");
    };
    PrimExpr clock = charge(-1, Dim(0));
    for (const int number : chain.steps) {
      const kernels::Step& step = program_.steps[number];
      std::vector<PrimExpr> arguments{loop::bit_cast(Dim(0), kSession.type())};
      for (const kernels::Address& address : step.addresses) {
        arguments.push_back(
            chain.owns(address)
                ? within(loop::address(share, value_of(chain.offsets.at(address.buffer.index))), address)
                : pointer_to(address));
      }
      for (const std::string& size : step.sizes)
        arguments.push_back(size == kernels::kThreads ? Dim(1) : size_argument(size));
      builder.let(loop::call(prefix_ + step.kernel, std::move(arguments)));
      clock = charge(number, clock);
    }
  }

  /// A loop gets a function of its own, since it stops early by returning.
  void emit(Builder& outer, const command::Repeat& repeat) {
    call_new_function(outer, {kSession, kBuffers, kSizes}, [&](Builder& builder) {
      builder.define("$limit", value_of(repeat.limit));
      builder.for_each(
          "iteration", Dim::symbol("$limit", {Interval::kLowest, Interval::kHighest}), [&](const Dim& number) {
            builder.store(kSizes, size_places_.at(repeat.iteration), number);
            emit(builder, repeat.body);
            if (!repeat.proceed) return;
            builder.branch(loop::logical_not(read(builder, *repeat.proceed)), [&] { builder.return_status(Dim(0)); });
          });
    });
  }

  loop::IrModule& module_;
  const graph::Graph& graph_;
  const kernels::Program& program_;
  const kernels::MemoryPlan& memory_;
  bool has_gpu_;
  std::string prefix_;      ///< Of the kernels, which all entries share.
  std::string own_prefix_;  ///< Of the host functions.
  std::int64_t num_inputs_;
  std::map<std::string, Dim> size_places_;
  std::vector<command::Measure> verdicts_;  ///< Empty unless the checks are deferred.
  SettledChecks settled_;
  int num_functions_ = 0;
};

}  // namespace

std::vector<std::string> size_names(const graph::Graph& graph) {
  std::vector<std::string> names{kernels::kThreads, graph::kRunNumber, graph::kEntropy, graph::kPast};
  for (const graph::StatePool pool : graph::kStatePools) names.push_back(size_name_of(pool));
  const std::set<std::string> fixed(names.begin(), names.end());
  for (const auto& [name, typical] : graph.typical_sizes()) {
    if (!fixed.contains(name)) names.push_back(name);
  }
  return names;
}

std::vector<int> first_of_each_size(const kernels::Program& program, const kernels::MemoryPlan& memory) {
  std::map<std::string, int> by_size;
  std::vector<int> firsts;
  firsts.reserve(memory.entries.size());
  for (const auto& [temporary, under] : memory.entries)
    firsts.push_back(by_size.emplace(program.temporaries[temporary].bytes.str(), temporary).first->second);
  return firsts;
}

std::string host_function_name(const EntryBody& body, std::size_t cpu, std::string_view function) {
  return fmt::format("{}entry.{}.{}", prefix_of_cpu(cpu), body.name, function);
}

void add_host_program(loop::IrModule& module, const EntryBody& body, std::size_t cpu, bool has_gpu) {
  for (const loop::Function& kernel : body.programs.at(cpu).kernels)
    module.functions.emplace_back(kernel).name.insert(0, prefix_of_cpu(cpu));
  HostProgram host(module, body, cpu, has_gpu);
  host.add_plan();
  host.add_run_and_commit();
  host.add_judge();
}

}  // namespace planish::compiler
