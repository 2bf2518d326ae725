#include "compiler/driver/descriptor.h"

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "compiler/codegen/object.h"
#include "compiler/driver/host_program.h"
#include "ir/graph/entropy.h"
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

class Tables {
 public:
  explicit Tables(loop::Module& module) : module_(module) {}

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
      const Word type = halves(value.rank(), std::bit_cast<std::uint32_t>(run::to_abi(value.dtype())));
      infos.emplace_back(structure<planish_tensor_info>(
          {number(sizeof(planish_tensor_info)), Text{name}, type, array(extents), array(texts)}));
    }
    return array(infos);
  }

 private:
  loop::Module& module_;
};

Reference add_device_code(Tables& tables, const DeviceCode& code, DeviceKind kind) {
  Words images;
  for (const auto& [architecture, bytes] : code.images) images.insert(images.end(), {architecture, Text{bytes, true}});
  Words kernels;
  for (const auto& [name, buffers, numbers] : code.kernels)
    kernels.insert(kernels.end(), {Text{name}, number(buffers), number(numbers)});
  return tables.structure<planish_device_code>(
      {Reference{fmt::format("planish_rt_{}_driver", name_of(kind))}, number(code.images.size()), tables.array(images),
       number(code.kernels.size()), tables.array(kernels), number(code.is_replayable ? 1 : 0)});
}

struct Variant {
  const Target& cpu;
  std::string prefix;
  Word older;
};

Reference add_program(Tables& tables, const Reference& info, const graph::Graph& graph, const kernels::Program& program,
                      const Parameters& parameters, const DeviceCode& device, const Options& options,
                      const Variant& variant) {
  const std::vector<std::string> sizes = size_slots(graph);
  const bool has_past = graph.typical_sizes().contains(graph::kPast);
  const bool needs_entropy = std::ranges::any_of(
      program.steps, [](const kernels::Step& step) { return std::ranges::count(step.sizes, graph::kEntropy) > 0; });
  Words slots;
  for (const graph::NamedValue& input : graph.inputs()) {
    for (const Dim& extent : input.value.shape()) {
      slots.emplace_back(extent.is_constant() ? 0 : std::ranges::find(sizes, *extent.symbol_name()) - sizes.begin());
    }
  }
  Words spans;
  for (const graph::Value weight : program.weights)
    spans.insert(spans.end(), {parameters.span_of(weight).offset, parameters.span_of(weight).bytes});
  Words requirements;
  for (const graph::Requirement& requirement : program.requirements)
    requirements.emplace_back(Text{requirement.message});
  Words imports;
  for (const auto& [library, symbol, package, older] : program.imports)
    imports.insert(imports.end(), {Text{library}, Text{symbol}, Text{package}, Text{older}});
  return tables.structure<planish_program>({
      info,
      number(sizes.size()),
      tables.array(slots),
      number(program.weights.size()),
      tables.array(spans),
      number(program.temporaries.size()),
      tables.array({program.outputs.begin(), program.outputs.end()}),
      options.separate_parameters ? number(0) : Reference{parameters_symbol(options)},
      number(parameters.size()),
      number(parameters.layout()),
      tables.array(requirements),
      number(program.imports.size()),
      tables.array(imports),
      number(program.state_bytes.size()),
      number(has_past ? std::ranges::find(sizes, graph::kPast) - sizes.begin() : 0),
      number(needs_entropy ? 1 : 0),
      options.code.target.has_gpu() ? add_device_code(tables, device, options.code.target.gpu.kind) : number(0),
      Text{join(variant.cpu.features, ",")},
      variant.older,
      Reference{variant.prefix + kPlanFunction},
      Reference{variant.prefix + kRunFunction},
  });
}

/// The one function of the table that has to know its program; the others find it through the model.
loop::Function bind_model_create(const Reference& program) {
  const loop::Type pointer = loop::Type::pointer_to(DType::u8);
  const loop::Expr status = loop::call(
      "planish_rt_model_create",
      {loop::data_address(program.name), loop::variable("options", pointer), loop::variable("model", pointer)});
  return {kCreateModelFunction, {{"options", pointer}, {"model", pointer}}, {{loop::Return{status}}}};
}

}  // namespace

std::string prefix_of_program(std::size_t number) { return number == 0 ? "" : codegen::prefix_of_older(number - 1); }

void add_descriptor(loop::Module& module, const graph::Graph& graph, const std::vector<kernels::Program>& programs,
                    const Parameters& parameters, const DeviceCode& device, const Options& options) {
  const Target& target = options.code.target;
  Tables tables(module);
  const Reference info = tables.structure<planish_model_info>({
      number(sizeof(planish_model_info)),
      Text{options.name},
      number(graph.inputs().size()),
      tables.tensor_infos(graph.inputs()),
      number(graph.outputs().size()),
      tables.tensor_infos(graph.outputs()),
      Text{join(target.common_features(), ",")},
      number(programs[0].steps.size()),
      Reference{description_symbol(options)},
      options.attachment.empty() ? number(0) : Reference{attachment_symbol(options)},
      number(options.attachment.size()),
  });
  Word older = number(0);
  for (std::size_t i = 1; i < programs.size(); ++i) {
    older = add_program(tables, info, graph, programs[i], parameters, device, options,
                        {target.older[i - 1], prefix_of_program(i), older});
  }
  module.functions.push_back(bind_model_create(
      add_program(tables, info, graph, programs[0], parameters, device, options, {target, "", older})));

  Words api{halves(sizeof(planish_api), PLANISH_ABI_VERSION), info, Reference{"planish_rt_last_error"},
            Reference{kCreateModelFunction}};
  for (const char* member : {"model_destroy", "session_create", "session_destroy", "find_input", "find_output",
                             "set_input", "run", "get_output", "run_profiled", "cancel", "truncate_state", "arena_size",
                             "set_arena", "plan_output", "set_output"}) {
    api.emplace_back(Reference{fmt::format("planish_rt_{}", member)});
  }
  module.is_announced = options.system_library;
  module.entry = options.name + "_api";
  module.entry_data = tables.structure<planish_api>(api).name;
}

}  // namespace planish::compiler
