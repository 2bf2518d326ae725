#include <array>

#include "base/error.h"
#include "base/text.h"
#include "compiler/kernels/gemm/word_layout.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/gpu/absorption.h"
#include "compiler/kernels/gpu/cache_fusion.h"
#include "compiler/kernels/gpu/small_groups.h"
#include "compiler/kernels/kernel_names.h"
#include "compiler/kernels/observed_lowering.h"
#include "compiler/kernels/step_work.h"
#include "compiler/kernels/thread_chains.h"
#include "compiler/passes/patterns.h"
#include "ir/graph/bands.h"
#include "ir/graph/control.h"
#include "ir/graph/sequences.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using namespace graph;

namespace {

void require_supported_type(Value value) {
  const ElementType dtype = value.dtype();
  if (dtype == ElementType::f32 || dtype == ElementType::f64 || is_half(dtype) || dtype == ElementType::c64 ||
      dtype == ElementType::boolean || is_integer(dtype))
    return;
  const Node& node = value.node();
  throw UserError(
      "'{}' is {}, but only f16, bf16, f32, f64, integers and bool can be computed on; export the model in f32",
      node.op == &ops::kInput ? node.get(kNameAttr) : node.label, value.type().str());
}

std::string operator_name(const Node* node) {
  if (!node->has(kWindowAttr)) return std::string(ops::operation_name(*node));
  return fmt::format("{} {}", node->op->name, join(node->get(kWindowAttr).kernel, "x"));
}

/// What the lowerings of a graph and of its regions share.
struct LoweringContext {
  const KernelOptions& options;
  const KernelObserver& observe;
  bool stores_every_result;  ///< A trace reads the result of each kernel, so none may be absorbed by another.
  Program program;
  KernelNames kernel_names;
  std::set<int> reserved;  ///< The temporaries that a command has found memory for, if they need one.
};

std::vector<passes::Group> group_nodes(const Graph& graph, const KernelOptions& options) {
  std::vector<passes::Group> groups = passes::fuse(graph, options.level > 0);
  if (options.level < 2) return groups;
  groups = passes::fuse_rows(graph, std::move(groups));
  if (!options.target.has_gpu()) return groups;
  return gpu::merge_small_groups(graph, gpu::fuse_around_caches(graph, std::move(groups)));
}

bool writes_slots(const Node& node) {
  return node.op == &ops::kWriteRows && ops::state_type(node.output()).pool == StatePool::slots;
}

/// The other writes of a kernel that writes several states.
std::vector<const Node*> writes_before_root(const passes::Group& group) {
  std::vector<const Node*> writes(group.nodes.begin(), group.nodes.end() - 1);
  std::erase_if(writes, [](const Node* node) { return node->op != &ops::kWriteRows; });
  return writes;
}

bool is_committed(Value version) {
  return std::ranges::any_of(version.graph().nodes(), [&](const Node& node) {
    return node.op == &ops::kCommitState && node.inputs[0] == version;
  });
}

Dim bytes_of(const TensorType& type) { return product(type.shape) * size_of(type.dtype); }

class GraphLowering {
 public:
  GraphLowering(LoweringContext& context, Graph& graph, const std::vector<Placement>& inputs)
      : GraphLowering(context, graph, inputs, group_nodes(graph, context.options), {}) {}
  /// Lowers only `groups`, with the results in `given` computed into those places.
  GraphLowering(LoweringContext& context, Graph& graph, const std::vector<Placement>& inputs,
                std::vector<passes::Group> groups, std::map<Value, Placement> given)
      : context_(context),
        program_(context.program),
        graph_(graph),
        groups_(context.stores_every_result ? std::move(groups)
                                            : gpu::absorb_producers(graph, std::move(groups), context.options)),
        storage_(graph, inputs, groups_, program_, std::move(given)),
        schedule_(schedule_requirements(graph)) {}

  /// Returns where the outputs are: each in a dense temporary of its own.
  std::vector<Address> run(bool checks_on_entry, Tracing tracing = Tracing::none) {
    context_.kernel_names.add_sizes(graph_);
    if (checks_on_entry) require_after(nullptr);
    for (const NamedValue& input : graph_.inputs()) require_supported_type(input.value);
    std::set<Value> results;
    std::vector<Address> copies;
    std::vector<const passes::Group*> recurrent_writes;
    for (const passes::Group& group : groups_) {
      if (writes_slots(group.root())) {
        recurrent_writes.push_back(&group);
        continue;
      }
      lower(group);
      require_after(&group.root());
      if (tracing == Tracing::kernels || (tracing == Tracing::bands && group.root().op == &ops::kBands))
        trace(group, copies);
      if (group.root().op != &ops::kWriteRows) results.insert(group.root().output());
    }
    std::vector<Address> outputs;
    for (const NamedValue& output : graph_.outputs()) {
      require_supported_type(output.value);
      // A reshape of a kernel's result has the same bytes, and needs no copy.
      const Value source = output.value.is(ops::kReshape) ? output.value.node().inputs[0] : output.value;
      outputs.push_back((results.erase(source) ? *storage_.find(source) : copy(output.value)).start);
    }
    outputs.insert(outputs.end(), copies.begin(), copies.end());
    commands.swap(commit);
    for (const passes::Group* group : recurrent_writes) {
      lower(*group);
      if (tracing == Tracing::kernels) trace(*group, copies);
    }
    commands.swap(commit);
    storage_.check_commits();
    return outputs;
  }

  Commands commands;
  Commands commit;

 private:
  void lower(const passes::Group& group) {
    for (const Node* node : group.nodes) {
      require_supported_type(node->output());
      if (!ops::reads_stored_weights(*node)) std::ranges::for_each(node->inputs, require_supported_type);
    }
    const Node& root = group.root();
    if (root.op == &ops::kConcat) {
      fill_concat(root);
    } else if (root.op == &ops::kMeasure) {
      const Address from = stored(root.inputs[0]).start;
      commands.push_back({command::Measure{*root.defined_sizes()[0].symbol_name(), from}});
    } else if (root.op == &ops::kBranch) {
      lower_branch(root);
    } else if (root.op == &ops::kRepeat) {
      lower_loop(root);
    } else if (root.op == &ops::kWriteRows) {
      graph_.label = root.label;
      for (const Node* write : writes_before_root(group)) storage_.overwrite(*write);
      add_step(root.output(), storage_.overwrite(root), group);
    } else if (root.op == &ops::kBands) {
      lower_bands(root);
    } else {
      add_step(root.output(), *storage_.find(root.output()), group);
    }
  }

  void trace(const passes::Group& group, std::vector<Address>& copies) {
    const Node& root = group.root();
    for (const Node* write : writes_before_root(group)) trace({{write}, write}, copies);
    // A later write to the same state is judged for both.
    if (root.op == &ops::kWriteRows && !is_committed(root.output())) return;
    // A cast at the end of a kernel often belongs to the model's next node, which would be blamed in its place.
    const Node* last = &root;
    for (const Node* node : group.nodes) {
      if (node->op != &ops::kCast && node->op->kind != OpKind::view) last = node;
    }
    const Node& main = group.anchor ? *group.anchor : *last;
    const bool is_one_step = root.op->kind != OpKind::control && root.op != &ops::kConcat;
    const std::string algorithm = is_one_step ? program_.steps.back().algorithm : "";
    for (int result = 0; result < std::ssize(root.types); ++result) {
      program_.traces.push_back({root.output(result), main.label, join(group.nodes, " + ", operator_name), algorithm,
                                 rounds_operands(main, context_.options)});
      if (root.op == &ops::kWriteRows) continue;
      // A measure's own result is never stored.
      copies.push_back(copy(root.op == &ops::kMeasure ? root.inputs[0] : root.output(result)).start);
    }
  }

  void require(Requirement requirement) {
    commands.push_back({command::Require{static_cast<int>(program_.requirements.size())}});
    program_.requirements.push_back(std::move(requirement));
  }

  void require_after(const Node* node) {
    for (const Requirement& requirement : schedule_[node]) require(requirement);
  }

  void reserve(const Address& address) {
    const Temporary& temporary = program_.temporaries[address.buffer.index];
    context_.reserved.insert(address.buffer.index);
    if (temporary.is_data_dependent) commands.push_back({command::Reserve{address.buffer.index, temporary.bytes}});
  }

  void reserve_once(const Address& address) {
    if (address.is_temporary() && !context_.reserved.contains(address.buffer.index)) reserve(address);
  }

  Placement copy(Value value) {
    const Placement place = storage_.allocate(value.type());
    add_step(value, place, passes::group_of_pattern(value));
    return place;
  }

  Placement stored(Value value) {
    if (!storage_.find(value)) storage_.assign(value, copy(value));
    return *storage_.find(value);
  }

  void fill_concat(const Node& concat) {
    const std::vector<Placement> slots = storage_.slots(concat);
    for (std::size_t part = 0; part < slots.size(); ++part) {
      if (!storage_.is_computed_in_slot(concat, part)) add_step(concat.inputs[part], slots[part], {});
    }
  }

  /// Lowers each band alone, so that no two share a temporary, and straight into its rows of the result.
  void lower_bands(const Node& node) {
    Graph& region = *node.regions[0];
    std::vector<Placement> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), [&](Value input) { return stored(input); });
    Placement rows = *storage_.find(node.output());
    reserve_once(rows.start);
    const std::vector<passes::Group> groups = group_nodes(region, context_.options);
    std::vector<LoweredBand> bands;
    for (const NamedValue& band : region.outputs()) {
      const std::vector<const Node*> needed = ancestors({band.value});
      std::vector<passes::Group> own = groups;
      std::erase_if(own, [&](const passes::Group& group) { return std::ranges::count(needed, &group.root()) == 0; });
      const auto first_temporary = static_cast<int>(program_.temporaries.size());
      GraphLowering lowering(context_, region, inputs, std::move(own), {{band.value, rows}});
      for (const passes::Group& group : lowering.groups_) lowering.lower(group);
      bands.push_back({std::move(lowering.commands), first_temporary});
      rows.start.offset += band.value.dim(ops::kBandAxis) * rows.strides[ops::kBandAxis];
    }
    commands.push_back(schedule_bands(program_, bands, graph_.typical_sizes()));
  }

  /// Ends a region: its first `count` outputs become the results of `node`.
  void hand_over(GraphLowering& outer, const Node& node, const std::vector<Address>& outputs, std::size_t count) {
    std::vector<Value> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = graph_.outputs()[i].value;
    commands.push_back({command::SetSizes{ops::size_assignments(node, values)}});
    for (std::size_t i = 0; i < count; ++i) {
      const Address result = outer.storage_.find(node.output(static_cast<int>(i)))->start;
      if (outputs[i].is_temporary() && outputs[i].buffer.index == result.buffer.index) continue;
      reserve(result);
      commands.push_back({command::Copy{result, outputs[i], bytes_of(node.types[i])}});
    }
  }

  /// A side of a branch computes straight into the node's results, unless only the run knows their sizes.
  std::map<Value, Placement> places_of_results(const Node& node, const Graph& side) {
    std::map<Value, Placement> places;
    for (int i = 0; i < std::ssize(node.types); ++i) {
      const Value value = side.outputs()[i].value;
      const OpKind kind = value.node().op->kind;
      const Placement& place = *storage_.find(node.output(i));
      if (value.stage() == ValueStage::run && kind != OpKind::source && kind != OpKind::view &&
          kind != OpKind::control && value.type() == node.types[i] &&
          !program_.temporaries[place.start.buffer.index].is_data_dependent)
        places.emplace(value, place);
    }
    return places;
  }

  void lower_branch(const Node& node) {
    std::array<Commands, 2> sides;
    auto next_input = node.inputs.begin();
    for (std::size_t side = 0; side < sides.size(); ++side) {
      std::vector<Placement> inputs;
      while (inputs.size() < node.regions[side]->inputs().size()) inputs.push_back(stored(*next_input++));
      Graph& graph = *node.regions[side];
      GraphLowering region(context_, graph, inputs, group_nodes(graph, context_.options),
                           places_of_results(node, graph));
      region.hand_over(*this, node, region.run(true), node.types.size());
      sides[side] = std::move(region.commands);
    }
    commands.push_back({command::Branch{node.get(ops::kConditionAttr), std::move(sides[0]), std::move(sides[1])}});
  }

  /// The carried values live in the node's results.
  void lower_loop(const Node& node) {
    const auto carried = static_cast<int>(node.get(ops::kCarriedAttr));
    command::SetSizes cleared;
    for (const Dim& size : node.defined_sizes()) cleared.values.emplace_back(*size.symbol_name(), 0);
    commands.push_back({cleared});
    commands.push_back(
        {command::SetSizes{ops::size_assignments(node, {node.inputs.begin(), node.inputs.begin() + carried})}});
    for (int i = 0; i < std::ssize(node.types); ++i) reserve(storage_.find(node.output(i))->start);
    std::vector<Placement> inputs;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      inputs.push_back(i < carried ? *storage_.find(node.output(i)) : stored(node.inputs[i]));
      if (i < carried) add_step(node.inputs[i], inputs.back(), {});
    }

    GraphLowering body(context_, *node.regions[0], inputs);
    const std::vector<Address> outputs = body.run(true);
    command::Repeat loop{node.get(ops::kIterationAttr), node.get(ops::kLimitAttr)};
    const Dim number = Dim::symbol(loop.iteration);
    for (int i = carried; i < std::ssize(node.types); ++i)
      body.stack(node, i, number, outputs[i], storage_.find(node.output(i))->start);
    body.hand_over(*this, node, outputs, carried);
    if (node.has(ops::kIterationCountAttr)) {
      body.commands.push_back({command::SetSizes{{{node.get(ops::kIterationCountAttr), number + 1}}}});
      loop.proceed = outputs.back();
    }
    loop.body = std::move(body.commands);
    commands.push_back({std::move(loop)});
  }

  /// Appends this iteration's layer to result number `result` of a loop.
  void stack(const Node& node, int result, const Dim& number, const Address& layer, Address to) {
    const Value value = graph_.outputs()[result].value;
    const auto sizes = ops::size_assignments(node, {value}, result);
    for (const auto& [name, size] : sizes) {
      require({(Condition::equal(number, 0) || Condition::equal(Dim::symbol(name), size)).slack(),
               fmt::format("node '{}': a stacked output changes its shape", node.label)});
    }
    commands.push_back({command::SetSizes{sizes}});
    const Dim bytes = bytes_of(value.type());
    if (!sizes.empty() || node.has(ops::kIterationCountAttr))
      commands.push_back({command::Reserve{to.buffer.index, (number + 1) * bytes, true}});
    to.offset = number * product(value.shape());
    commands.push_back({command::Copy{to, layer, bytes}});
  }

  void add_step(Value result, const Placement& place, const passes::Group& group) {
    const Node& main = group.anchor ? *group.anchor : result.node();
    graph_.label = main.label;
    Kernel kernel(
        context_.options, storage_, [&](Value view) { storage_.assign(view, copy(view)); }, result, place, group);
    Step step{.label = main.label,
              .operators = group.nodes.empty() ? "copy" : join(group.nodes, " + ", operator_name),
              .algorithm = generate(kernel),
              .result = result.type()};
    count_work(step, result, group, context_.options);
    loop::Function function = kernel.finish(step);
    function.name = fmt::format("kernel.{}.{}", program_.kernels.size(), group.nodes.empty() ? "copy" : main.op->name);
    step.kernel = context_.kernel_names.name_for(function);
    if (step.kernel == function.name) context_.observe(program_.kernels.emplace_back(std::move(function)));
    reserve_once(place.start);
    for (const Address& address : step.addresses) reserve_once(address);
    commands.push_back({command::CallKernel{static_cast<int>(program_.steps.size())}});
    program_.steps.push_back(std::move(step));
  }

  LoweringContext& context_;
  Program& program_;
  Graph& graph_;
  std::vector<passes::Group> groups_;
  Storage storage_;
  std::map<const Node*, std::vector<Requirement>> schedule_;
};

}  // namespace

bool rounds_operands(const Node& node, const KernelOptions& options) {
  if (options.exact) return false;
  if (ops::reads_stored_weights(node)) {
    const ops::StoredWeights weights = ops::stored_weights_of(node);
    const auto is_asked_for = [&](ElementType precision) {
      return options.precision == precision && node.op == &ops::kMatmul;
    };
    if (is_quantized(weights.matrix.dtype())) return !weights.is_exact || is_asked_for(ElementType::i8);
    if (takes_words(weights.matrix, options)) return true;
    return is_asked_for(ElementType::bf16) && options.target.has_gpu() &&
           options.target.gpu.tensor_instruction(ElementType::bf16);
  }
  const auto rounds = [&](const Node& inner) { return rounds_operands(inner, options); };
  return std::ranges::any_of(node.regions,
                             [&](const auto& region) { return std::ranges::any_of(region->nodes(), rounds); });
}

Program lower(Graph& graph, const KernelOptions& options, Tracing tracing) {
  return lower_observed(graph, options, [](const loop::Function&) {}, tracing);
}

Program lower_observed(Graph& graph, const KernelOptions& options, const KernelObserver& observe, Tracing tracing) {
  LoweringContext context{options, observe, tracing != Tracing::none};
  Program& program = context.program;
  program.requirements = schedule_requirements(graph)[nullptr];
  program.num_early_requirements = program.requirements.size();
  std::vector<Placement> inputs;
  for (const auto& [name, value] : batched_inputs(graph)) {
    const BufferId buffer{BufferId::Kind::input, static_cast<int>(inputs.size())};
    inputs.push_back({{buffer, value.dtype(), 0}, dense_strides(value.shape())});
  }
  GraphLowering lowering(context, graph, inputs);
  for (const Address& output : lowering.run(false, tracing)) program.outputs.push_back(output.buffer.index);
  for (const Trace& trace : program.traces) {
    if (!trace.value.is(ops::kWriteRows))
      graph.add_output(fmt::format("$trace{}", graph.outputs().size()), trace.value);
  }
  program.commit = std::move(lowering.commit);
  program.commands = std::move(lowering.commands);
  return std::move(program);
}

}  // namespace planish::kernels
