#include "api/compilation.h"

#include <nlohmann/json.hpp>

#include "base/usage.h"
#include "compiler/driver/cache.h"
#include "compiler/driver/description.h"
#include "compiler/driver/error_budget.h"
#include "compiler/driver/tuning_record.h"
#include "run/description.h"
#include "run/module/types.h"

namespace planish::detail {
namespace {

std::vector<compiler::Sample> samples_of(const graph::Graph& graph, const CompileOptions& options,
                                         const std::string& annotations) {
  if (const auto* path = std::get_if<std::filesystem::path>(&options.calibrate))
    return path->empty() ? std::vector<compiler::Sample>() : compiler::read_samples(graph, *path, annotations);
  std::vector<compiler::Sample> samples;
  for (const Sample& arrays : std::get<std::vector<Sample>>(options.calibrate)) {
    std::vector<NamedTensor> tensors;
    // The arrays are copied, since the model outlives the call.
    for (const auto& [name, array] : arrays) tensors.push_back({name, to_tensor(array.copy())});
    std::ranges::move(compiler::split_into_samples(graph, tensors), std::back_inserter(samples));
  }
  return samples;
}

}  // namespace

Compilation::Compilation(importer::ModelGraph model, const CompileOptions& given)
    : Compilation(std::move(model.graph), model.annotations(), std::move(model.attachment), given) {
  weights_identity = std::move(model.weights_identity);
}

Compilation::Compilation(graph::GraphPtr from, const CompileOptions& given)
    : Compilation(std::move(from), "{}", {}, given) {}

Compilation::Compilation(graph::GraphPtr from, std::string annotations, std::string attachment,
                         const CompileOptions& given)
    : graph(std::move(from)),
      options(compiler_options(given)),
      chosen_name(given.name),
      threads(given.threads),
      device(given.device) {
  (attachment.empty() ? check_for_network : check_for_language_model)(given);
  options.annotations = std::move(annotations);
  options.attachment = std::move(attachment);
  const InputLog inputs;
  samples = samples_of(*graph, given, options.annotations);
  sources = inputs.files();
  if (options.code.precision == ElementType::i8) int8_report = compiler::plan_int8(*graph, options, samples);
  if (!given.untuned) options.code.tuning = compiler::find_tuning(*graph, options);
}

Compilation::Compilation(const Compilation& other, graph::GraphPtr changed)
    : graph(std::move(changed)),
      options(other.options),
      chosen_name(other.chosen_name),
      threads(other.threads),
      device(other.device),
      sources(other.sources),
      samples(other.samples) {
  if (options.code.precision == ElementType::i8) int8_report = compiler::follow_int8_plan(*graph, options, samples);
}

std::shared_ptr<Compilation> Compilation::of(const importer::ModelSource& source, const CompileOptions& given) {
  compiler_options(given);
  const InputLog inputs;
  auto compilation = std::make_shared<Compilation>(importer::import_graph(source, import_options(given)), given);
  compilation->sources = inputs.files();
  return compilation;
}

run::Code Compilation::load() const {
  require_loadable(options.code.target);
  return compiler::load_compiled(*graph, options, weights_identity);
}

compiler::Artifact Compilation::write(compiler::Exporter& exporter, const ExportOptions& how,
                                      const Buffer& packed) const {
  compiler::Options exported = options;
  exported.name = how.name.empty() ? chosen_name : how.name;
  exported.system_library = how.system_lib;
  return exporter.write(*graph, exported, packed);
}

std::vector<OutputError> Compilation::measure_error() const {
  return int8_report ? int8_report->outputs : compiler::measure_error(*graph, options, samples);
}

void pack_graph(const graph::Graph& graph, const std::filesystem::path& library, const std::filesystem::path& params,
                const CompileOptions& options, const std::string& annotations, const std::string& fingerprint) {
  const InputLog inputs;
  OutputFile file(params);
  const nlohmann::ordered_json description = run::read_description(library);
  compiler::Options own = compiler::options_of(description);
  const std::vector<compiler::Sample> samples = samples_of(graph, options, annotations);
  if (own.code.precision == ElementType::i8) {
    own.int8.min_cosine = options.min_cosine.value_or(own.int8.min_cosine);
    compiler::follow_int8_plan(graph, own, samples);
  } else if (options.min_cosine) {
    throw UsageError("{} is for a library in int8", option_name("min_cosine"));
  }
  compiler::pack(graph, description, file, own.ranges, fingerprint);
  file.commit();
}

}  // namespace planish::detail
