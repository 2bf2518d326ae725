#include "compiler/driver/descriptor.h"

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "compiler/driver/host_program.h"
#include "compiler/driver/replay.h"
#include "ir/graph/entropy.h"
#include "ir/graph/sequences.h"
#include "run/abi_types.h"

namespace planish::compiler {

using loop::Reference;
using loop::Text;
using loop::Word;

namespace {

using Words = std::vector<Word>;

Word number(std::size_t value) { return static_cast<std::int64_t>(value); }

/// Two 32-bit members. Every target is little-endian.
Word halves(std::uint32_t first, std::uint32_t second) { return number(first | std::uint64_t{second} << 32); }

Word rank_and_type(std::size_t rank, ElementType dtype) {
  return halves(rank, std::bit_cast<std::uint32_t>(run::to_abi(dtype)));
}

static_assert(graph::kPagePositions == kPlanishPagePositions && graph::kStatePools.size() == kPlanishPools);
static_assert(static_cast<int>(graph::StatePool::slots) == PLANISH_SLOTS);
static_assert(static_cast<int>(graph::StatePool::window_pages) == PLANISH_WINDOW_PAGES);
static_assert(static_cast<int>(graph::SequenceInput::window_table) == kPlanishWindowTable);

class Tables {
 public:
  explicit Tables(loop::IrModule& module) : module_(module) {}

  Reference array(Words words) {
    const std::string name = fmt::format("table.{}", module_.data.size());
    module_.data.push_back({name, std::move(words)});
    return {name};
  }

  template <class Struct>
  Reference structure(Words words) {
    PLANISH_CHECK(words.size() * sizeof(std::int64_t) == sizeof(Struct));
    return array(std::move(words));
  }

  Reference tensor_infos(const std::vector<graph::NamedValue>& tensors) {
    Words infos;
    for (const auto& [name, value] : tensors) {
      Words extents;
      Words texts;
      for (const Dim& extent : value.shape()) {
        extents.emplace_back(extent.is_constant() ? extent.constant() : -1);
        texts.emplace_back(Text{extent.str()});
      }
      const Word type = rank_and_type(value.rank(), value.dtype());
      infos.emplace_back(structure<planish_tensor_info>(
          {number(sizeof(planish_tensor_info)), Text{name}, type, array(extents), array(texts)}));
    }
    return array(infos);
  }

 private:
  loop::IrModule& module_;
};

Reference add_device_code(Tables& tables, const DeviceCode& code, DeviceKind kind) {
  Words images;
  for (const auto& [architecture, bytes] : code.images) images.insert(images.end(), {architecture, Text{bytes, true}});
  Words kernels;
  for (const auto& [name, buffers, numbers, shared_bytes, devices] : code.kernels) {
    kernels.insert(kernels.end(),
                   {Text{name}, number(buffers), number(numbers), shared_bytes, static_cast<std::int64_t>(devices)});
  }
  return tables.structure<planish_device_code>(
      {Reference{fmt::format("planish_rt_{}_driver", name_of(kind))}, number(code.images.size()), tables.array(images),
       number(code.kernels.size()), tables.array(kernels), number(code.is_replayable ? 1 : 0)});
}

/// Writes the tables that describe a library to its callers and to its runtime.
class DescriptorWriter {
 public:
  DescriptorWriter(Tables& tables, const EntryBodies& bodies, const Parameters& parameters, const Options& options)
      : tables_(tables),
        bodies_(bodies),
        parameters_(parameters),
        options_(options),
        entries_(entry_signatures(bodies)),
        states_(shared_states(bodies)) {
    for (const EntrySignature& entry : entries_) {
      Words words{number(sizeof(planish_entry_info)), Text{entry.name}};
      std::ranges::copy(signature_words(entry), std::back_inserter(words));
      words.push_back(number(bodies[entry.body].programs[0].steps.size()));
      entry_infos_.emplace_back(tables.structure<planish_entry_info>(words));
    }
  }

  Reference add_info() {
    Words states;
    for (const auto& [name, pool, dtype, shape, window] : states_) {
      states.emplace_back(tables_.structure<planish_state_info>(
          {number(sizeof(planish_state_info)), Text{name}, rank_and_type(shape.size(), dtype),
           tables_.array({shape.begin(), shape.end()}), number(byte_size(dtype, shape)),
           static_cast<std::int64_t>(listed_pool(pool)), window}));
    }
    const Target& target = options_.code.target;
    const Words first = signature_words(entries_[0]);
    return tables_.structure<planish_model_info>({
        number(sizeof(planish_model_info)),
        Text{options_.name},
        first[0],
        first[1],
        first[2],
        first[3],
        Text{join(target.common_features(), ",")},
        number(bodies_[0].programs[0].steps.size()),
        Reference{description_symbol(options_)},
        options_.attachment.empty() ? number(0) : Reference{attachment_symbol(options_)},
        number(options_.attachment.size()),
        number(entries_.size()),
        tables_.array(entry_infos_),
        number(states.size()),
        tables_.array(states),
        graph::kPagePositions,
    });
  }

  /// The planish_program of each body's program number `cpu`, which is for `target`.
  Reference add_program(const Reference& info, std::size_t cpu, const Target& target, const Word& device,
                        const Word& older) {
    Words imports;
    std::vector<Words> bodies;
    std::size_t num_imports = 0;
    for (const EntryBody& body : bodies_) {
      bodies.push_back(body_words(body, cpu, num_imports));
      for (const auto& [library, symbol, package, older_library] : body.programs[cpu].imports)
        imports.insert(imports.end(), {Text{library}, Text{symbol}, Text{package}, Text{older_library}});
      num_imports += body.programs[cpu].imports.size();
    }
    Words entries;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      Words words = bodies[entries_[i].body];
      words.insert(words.begin(), entry_infos_[i]);
      entries.emplace_back(tables_.structure<planish_entry>(words));
    }
    return tables_.structure<planish_program>({
        info,
        tables_.array(entries),
        options_.separate_parameters ? number(0) : Reference{parameters_symbol(options_)},
        number(parameters_.size()),
        number(parameters_.layout()),
        number(num_imports),
        tables_.array(imports),
        device,
        Text{join(target.features, ",")},
        older,
    });
  }

 private:
  /// The count and the list of the inputs, and of the outputs.
  Words signature_words(const EntrySignature& entry) {
    const std::vector<graph::NamedValue>& outputs = bodies_[entry.body].graph->outputs();
    return {number(entry.inputs.size()), tables_.tensor_infos(entry.inputs), number(outputs.size()),
            tables_.tensor_infos(outputs)};
  }

  /// The members of planish_entry after its info, which a body's plain and batched entries share.
  Words body_words(const EntryBody& body, std::size_t cpu, std::size_t first_import) {
    const kernels::Program& program = body.programs[cpu];
    const std::vector<std::string> sizes = size_names(*body.graph);
    const std::vector<graph::NamedValue> inputs = batched_inputs(*body.graph);
    const bool needs_entropy = std::ranges::any_of(
        program.steps, [](const kernels::Step& step) { return std::ranges::count(step.sizes, graph::kEntropy) > 0; });
    Words places;
    for (const graph::NamedValue& input : inputs) {
      for (const Dim& extent : input.value.shape())
        places.emplace_back(extent.is_constant() ? 0 : std::ranges::find(sizes, *extent.symbol_name()) - sizes.begin());
    }
    Words spans;
    for (const graph::Value weight : program.weights)
      spans.insert(spans.end(), {parameters_.span_of(weight).offset, parameters_.span_of(weight).bytes});
    const kernels::MemoryPlan& memory = body.memories[cpu];
    const std::vector<int> sized_like = first_of_each_size(program, memory);
    Words placements;
    Words under;
    for (std::size_t i = 0; i < memory.entries.size(); ++i) {
      const auto& [temporary, lower] = memory.entries[i];
      const auto offset = memory.thread_offsets.find(temporary);
      placements.insert(placements.end(), {temporary, sized_like[i], number(lower.size()),
                                           offset == memory.thread_offsets.end() ? -1 : offset->second});
      under.insert(under.end(), lower.begin(), lower.end());
    }
    Words requirements;
    for (const graph::Requirement& requirement : program.requirements)
      requirements.emplace_back(Text{requirement.message});
    Words states;
    for (const graph::StateType& state : program.states)
      states.emplace_back(std::ranges::find(states_, state.name, &graph::StateType::name) - states_.begin());
    Words launch_places;
    Words verdicts;
    if (options_.code.target.has_gpu()) {
      const std::set<std::string> used = launch_sizes(program);
      for (std::size_t place = 0; place < sizes.size(); ++place) {
        if (used.contains(sizes[place])) launch_places.push_back(number(place));
      }
      for (const kernels::command::Measure& verdict : deferred_verdicts(body))
        verdicts.emplace_back(verdict.from.buffer.index);
    }
    return {number(inputs.size()),
            tables_.tensor_infos(inputs),
            number(body.graph->inputs().size()),
            number(sizes.size()),
            tables_.array(places),
            number(program.weights.size()),
            tables_.array(spans),
            number(program.temporaries.size()),
            tables_.array({program.outputs.begin(), program.outputs.end()}),
            number(memory.entries.size()),
            tables_.array(placements),
            tables_.array(under),
            memory.thread_pitch,
            tables_.array(requirements),
            number(first_import),
            number(program.imports.size()),
            number(states.size()),
            tables_.array(states),
            number(needs_entropy ? 1 : 0),
            Reference{host_function_name(body, cpu, "plan")},
            Reference{host_function_name(body, cpu, "run")},
            Reference{host_function_name(body, cpu, "commit")},
            number(launch_places.size()),
            tables_.array(launch_places),
            number(verdicts.size()),
            tables_.array(verdicts),
            verdicts.empty() ? number(0) : Reference{host_function_name(body, cpu, "judge")},
            number(options_.code.target.has_gpu() && ignores_spare_pages(*body.graph) ? 1 : 0)};
  }

  Tables& tables_;
  const EntryBodies& bodies_;
  const Parameters& parameters_;
  const Options& options_;
  std::vector<EntrySignature> entries_;
  std::vector<graph::StateType> states_;
  Words entry_infos_;
};

/// The one function of the table that has to know its program; the others find it through the model.
loop::Function bind_model_create(const Reference& program) {
  const loop::Type pointer = loop::Type::pointer_to(ElementType::u8);
  const loop::PrimExpr status = loop::call(
      "planish_rt_model_create",
      {loop::data_address(program.name), loop::variable("options", pointer), loop::variable("model", pointer)});
  return {kCreateModelFunction, {{"options", pointer}, {"model", pointer}}, {{loop::Return{status}}}};
}

}  // namespace

void add_descriptor(loop::IrModule& module, const EntryBodies& bodies, const Parameters& parameters,
                    const DeviceCode& device, const Options& options) {
  const Target& target = options.code.target;
  Tables tables(module);
  DescriptorWriter descriptor(tables, bodies, parameters, options);
  const Reference info = descriptor.add_info();
  const Word device_code = target.has_gpu() ? add_device_code(tables, device, target.gpu.kind) : number(0);
  Word older = number(0);
  for (std::size_t cpu = 1; cpu < bodies[0].programs.size(); ++cpu)
    older = descriptor.add_program(info, cpu, target.older[cpu - 1], device_code, older);
  module.functions.push_back(bind_model_create(descriptor.add_program(info, 0, target, device_code, older)));

  Words api{halves(sizeof(planish_api), PLANISH_ABI_VERSION), info, Reference{"planish_rt_last_error"},
            Reference{kCreateModelFunction}};
  for (const char* member : {"model_destroy",
                             "session_create",
                             "session_destroy",
                             "find_input",
                             "find_output",
                             "set_input",
                             "run",
                             "get_output",
                             "run_profiled",
                             "cancel",
                             "truncate_state",
                             "arena_size",
                             "set_arena",
                             "plan_output",
                             "set_output",
                             "find_entry",
                             "select_entry",
                             "state_length",
                             "pool_size",
                             "pool_reserve",
                             "pool_copy",
                             "pool_clear",
                             "read_state",
                             "write_state",
                             "checkpoint_state",
                             "find_prefix",
                             "find_window_page"}) {
    api.emplace_back(Reference{fmt::format("planish_rt_{}", member)});
  }
  module.is_announced = options.system_library;
  module.entry = options.name + "_api";
  module.entry_data = tables.structure<planish_api>(api).name;
}

}  // namespace planish::compiler
