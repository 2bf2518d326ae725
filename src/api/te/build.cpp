// A schedule as a graph, with a routine for each stage that is stored whole.
#include "api/compilation.h"
#include "api/te/lowering.h"
#include "api/te/read_checks.h"
#include "base/text.h"
#include "ir/graph/control.h"
#include "ir/graph/ops.h"

namespace planish::te {
namespace {

bool is_root(const Stage& stage) { return !stage->is_inlined && !stage->computed_at; }

bool reads(const Schedule& schedule, const Tensor& reader, const Tensor& tensor) {
  return std::ranges::any_of(reader->inputs, [&](const Tensor& input) {
    return input == tensor || (schedule[input]->is_inlined && reads(schedule, input, tensor));
  });
}

void check_placement(const Schedule& schedule, const Stage& stage) {
  std::vector<Tensor> readers;
  for (const Stage& other : schedule.stages()) {
    if (!other->is_inlined && reads(schedule, other.op(), stage.op())) readers.push_back(other.op());
  }
  const std::string& name = stage.op().name();
  for (const Tensor& reader : readers) {
    if (reader->external && !is_root(stage))
      throw UserError("'{}' is extern and reads all of '{}' from memory; choose compute_root for that", reader.name(),
                      name);
  }
  if (!stage->computed_at) return;
  const auto& [host, axis] = *stage->computed_at;
  if (readers != std::vector{host}) {
    throw UserError(
        "compute_at: '{}' can only be computed in its one reader, and is read by [{}], not just '{}'; choose from "
        "those, or compute_inline or compute_root",
        name, join(readers, ", ", &Tensor::name), host.name());
  }
  const Stage reader = schedule[host];
  const auto is_legal = [&](const Axis& loop) { return reader->mark_of(loop) != Mark::vectorized; };
  if (!is_legal(axis) ||
      std::ranges::none_of(reader.loops(), [&](const Axis& loop) { return &loop.loop() == &axis.loop(); })) {
    throw UserError("compute_at: the loop '{}' of '{}' has been vectorized, split or fused; choose from {}",
                    axis.name(), host.name(), reader->choices(is_legal));
  }
}

class GraphMaker {
 public:
  GraphMaker(const Schedule& schedule, const std::string& target) : schedule_(schedule), target_(find_target(target)) {}

  graph::GraphPtr make(const std::vector<Tensor>& arguments) {
    const auto outputs =
        std::ranges::find_if(arguments, [](const Tensor& tensor) { return !tensor->is_placeholder(); });
    if (outputs == arguments.end())
      throw UserError("build: the arguments need a tensor to compute, after the placeholders");
    std::for_each(arguments.begin(), outputs, [&](const Tensor& input) { add_input(input); });
    for (const auto& [a, b] : equal_sizes_) {
      require_bound(b, "a placeholder");
      graph_->require_equal(a, b, fmt::format("an input's size must be {}", b));
    }
    for (const Stage& stage : schedule_.stages()) {
      check_placement(schedule_, stage);
      if (stage->is_shared && (!target_.has_gpu() || !stage->computed_at)) {
        throw UserError("set_scope: '{}' can be shared only on a GPU, and when it is computed at a loop",
                        stage.op().name());
      }
      check_sizes(*stage.op());
    }
    for (const Stage& stage : schedule_.stages()) add_stage(schedule_, stage);
    for (const Stage& stage : schedule_.stages()) add_read_checks(*stage.op());
    std::for_each(outputs, arguments.end(), [&](const Tensor& output) { add_output(output); });
    return std::move(graph_);
  }

 private:
  std::string distinct_name(const Tensor& tensor) {
    std::string name = tensor.name();
    for (int number = 1; !names_.insert(name).second; ++number) name = fmt::format("{}_{}", tensor.name(), number);
    return name;
  }

  void add_input(const Tensor& input) {
    if (values_.contains(&*input)) throw UserError("build: '{}' is among the arguments twice", input.name());
    Shape shape = input->shape;
    for (Dim& size : shape) {
      // A size such as n + 2 becomes a free size of that name, which each run checks.
      if (!size.is_constant() && !size.symbol_name())
        size = equal_sizes_.emplace_back(Dim::symbol(size.str()), size).first;
    }
    values_[&*input] = graph_->add_input(distinct_name(input), {internal(input.dtype()), shape});
  }

  void add_output(const Tensor& output) {
    if (output->is_placeholder())
      throw UserError("build: the placeholder '{}' comes after a computed tensor; list the inputs first",
                      output.name());
    if (!is_root(schedule_[output]))
      throw UserError("build: '{}' is an argument, so all of it must be stored; choose compute_root for it",
                      output.name());
    graph_->add_output(distinct_name(output), values_.at(&*output));
  }

  void require_bound(const Dim& value, std::string_view user) const {
    std::set<std::string> symbols;
    value.collect_symbols(symbols);
    for (const std::string& symbol : symbols) {
      if (!is_size(Dim::symbol(symbol)) || graph_->typical_sizes().contains(symbol)) continue;
      throw UserError("build: {} uses the size '{}', but no placeholder among the arguments has just that as an axis",
                      user, symbol);
    }
  }

  void check_sizes(const Operation& operation) {
    const std::string user = "'" + operation.name + "'";
    if (operation.is_placeholder() && !values_.contains(&operation))
      throw UserError("build: the placeholder {} is read, so it must be among the arguments, before the results", user);
    for (const Dim& size : operation.shape) {
      require_bound(size, user);
      graph_->require_at_most(0, size, fmt::format("{} has the negative size {}", user, size));
    }
    for (const Dim& size : operation.passed_sizes) require_bound(size, user);
    if (operation.term) check_reads(operation, user);
  }

  /// Adds to `safe_reads_` each read that is proved in range, or whose range a requirement on the sizes can cover.
  void check_reads(const Operation& operation, const std::string& user) {
    const LoopExtents loops = operation.loop_extents();
    Dim points = 1;  // Becomes 0 if a loop is empty, and then nothing is read.
    for (const Axis& axis : operation.all_axes()) {
      require_bound(axis.loop().extent, user);
      points = min(points, axis.loop().extent);
    }
    for_each_part(*operation.term, [&](const Expression& part, bool is_conditional) {
      require_bound(part.index, user);
      for (std::size_t axis = 0; part.tensor && axis < part.operands.size(); ++axis) {
        const Expr& index = part.operands[axis];
        const std::optional<IndexRange> range =
            index->kind == Kind::index ? range_of(index->index, loops) : std::nullopt;
        if (!range) continue;
        const Dim& size = (*part.tensor)->shape[axis];
        const Dim slack = min(range->low, size - 1 - range->high);
        if (!provably_at_most(0, slack)) {
          if (is_conditional || !is_affine(index->index, loops)) continue;
          graph_->require_at_most(
              0, max(slack, 0 - points),
              fmt::format(
                  "{} reads axis {} of '{}' at {}, from {} to {}, but its size is {}; guard the read with if_then_else",
                  user, axis, part.tensor->name(), index.str(), range->low, range->high, size));
        }
        safe_reads_.emplace(&operation, &part, axis);
      }
    });
  }

  /// Adds checks that fail a run which reads out of range. The scheduled code reads zero there, so it is safe until
  /// then.
  void add_read_checks(const Operation& operation) {
    for (const ReadCheck& check : read_checks(operation, safe_reads_)) {
      // A check may read a stage that the user's schedule inlines or nests. Such a stage is stored whole for the check.
      const Schedule& plain = check_schedules_.emplace_back(std::vector{check.faults});
      for (const Stage& stage : plain.stages()) {
        if (!values_.contains(&*stage.op())) add_stage(plain, stage);
      }
      const graph::Value faults = values_.at(&*check.faults);
      graph_->label.clear();
      ops::check(ops::less(faults, ops::scalar_like(faults, 1)), check.message);
    }
  }

  void add_stage(const Schedule& schedule, const Stage& stage) {
    const Operation& operation = *stage.op();
    if (operation.is_placeholder() || !is_root(stage)) return;
    graph_->label = operation.name;
    if (operation.external) {
      std::vector<graph::Value> operands;
      operands.reserve(operation.inputs.size());
      for (const Tensor& input : operation.inputs) operands.push_back(values_.at(&*input));
      values_[&operation] = operation.external(*graph_, operands);
      return;
    }
    graph::RoutineBuilder builder(*graph_, "schedule", {internal(operation.dtype), operation.shape}, target_.gpu.kind);
    StageLowering lowering{schedule, values_, safe_reads_, target_.float_lanes(), builder, target_.has_gpu()};
    (target_.has_gpu() ? launch_stage : generate_stage)(
        lowering, *stage, {builder.result(), Shape(operation.shape.size()), operation.shape});
    values_[&operation] = builder.add_node();
  }

  const Schedule& schedule_;
  Target target_;
  graph::GraphPtr graph_ = std::make_unique<graph::Graph>();
  std::map<const Operation*, graph::Value> values_;
  std::set<ReadAxis> safe_reads_;
  std::vector<Schedule> check_schedules_;  ///< Kept, since `values_` knows their stages by address.
  std::set<std::string> names_;
  std::vector<std::pair<Dim, Dim>> equal_sizes_;
};

}  // namespace

Model build(const Schedule& schedule, const std::vector<Tensor>& arguments, const CompileOptions& options) {
  if (!options.shape.empty() || detail::has_weights(options) || detail::has_language_options(options) ||
      options.stateful)
    throw UserError(
        "build: a kernel has the shapes of its placeholders; leave out shape, weights, context, quantize, lora and "
        "stateful");
  return Model(std::make_shared<detail::Compilation>(GraphMaker(schedule, options.target).make(arguments), options));
}

std::string lower(const Schedule& schedule, const std::vector<Tensor>& arguments, const std::string& target) {
  return print_in_full(*GraphMaker(schedule, target).make(arguments));
}

VectorUnit vector_unit(const std::string& target) {
  const Target machine = find_target(target);
  return {machine.float_lanes(), machine.vector_registers};
}

}  // namespace planish::te
