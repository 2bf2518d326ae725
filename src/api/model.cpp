#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "api/program.h"
#include "base/text.h"
#include "compiler/driver/cache.h"
#include "compiler/driver/calibration.h"
#include "compiler/driver/description.h"
#include "compiler/driver/export.h"
#include "compiler/driver/tuning_record.h"
#include "import/model.h"
#include "ir/graph/ops.h"
#include "run/description.h"
#include "run/module/types.h"
#include "target/gpus.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

compiler::Options with_name(compiler::Options options) {
  if (options.name.empty()) options.name = "model";
  return options;
}

Dim size_from(const SizeOrName& size, const std::string& input) {
  const auto* name = std::get_if<std::string>(&size);
  if (name ? !name->empty() && *name == c_identifier(*name) : std::get<std::int64_t>(size) >= 0) {
    return name ? Dim::symbol(*name) : Dim(std::get<std::int64_t>(size));
  }
  throw UserError("the shape of '{}' has the size {}; expected a count, or a name such as 'batch' to leave it free",
                  input, name ? "'" + *name + "'" : std::to_string(std::get<std::int64_t>(size)));
}

importer::Model load_source(const std::string& source, const CompileOptions& options) {
  const importer::LoadOptions loading{
      .shapes = detail::chosen_shapes(options), .weights = options.weights, .context = options.context};
  if (run::is_machine_code(source)) throw UserError("{} is compiled already; open it with load_module", source);
  return importer::load_model(source, loading);
}

std::vector<compiler::Sample> samples_of(const graph::Graph& graph, const CompileOptions& options,
                                         const std::string& annotations) {
  if (const auto* path = std::get_if<fs::path>(&options.calibrate))
    return path->empty() ? std::vector<compiler::Sample>() : compiler::read_samples(graph, *path, annotations);
  std::vector<compiler::Sample> samples;
  for (const Sample& arrays : std::get<std::vector<Sample>>(options.calibrate)) {
    std::vector<NamedTensor> tensors;
    // Copied, since the model outlives the call.
    for (const auto& [name, array] : arrays) tensors.push_back({name, to_tensor(array.copy())});
    std::ranges::move(compiler::split_into_samples(graph, tensors), std::back_inserter(samples));
  }
  return samples;
}

}  // namespace

detail::Program::Program(graph::GraphPtr from, const CompileOptions& given, std::string annotations)
    : graph(std::move(from)),
      options{.code = {find_target(given.target, given.precision == "bf16"), given.exact, given.optimize == "size",
                       given.opt_level},
              .name = given.name,
              .annotations = std::move(annotations),
              .libraries = {given.libs.begin(), given.libs.end()}},
      threads(given.threads),
      device(given.device) {
  options.code.precision = compiler::parse_precision(given.precision);
  if (given.optimize != "speed" && given.optimize != "size")
    throw UserError("optimize is '{}'; expected speed or size", given.optimize);
  const compiler::Options named = with_name(options);
  named.check();
  const InputLog inputs;
  samples = samples_of(*graph, given, options.annotations);
  sources = inputs.files();
  if (options.code.precision == DType::i8 && samples.empty())
    throw UserError("the precision int8 needs typical inputs; give them as `calibrate`");
  options.ranges = compiler::calibrate(*graph, named, samples);
  if (options.code.precision == DType::i8)
    compiler::require_usable_int8(compiler::measure_error(*graph, with_name(options), samples));
  if (!given.untuned) options.code.tuning = compiler::find_tuning(*graph, named);
}

importer::InputShapes detail::chosen_shapes(const CompileOptions& options) {
  importer::InputShapes shapes;
  for (const auto& [input, sizes] : options.shape) {
    Shape& shape = shapes[input];
    for (const SizeOrName& size : sizes) shape.push_back(size_from(size, input));
  }
  return shapes;
}

void detail::pack_graph(const graph::Graph& graph, const fs::path& library, const fs::path& params,
                        const CompileOptions& options, const std::string& annotations) {
  const InputLog inputs;
  OutputFile file(params);
  const nlohmann::ordered_json description = run::read_description(library);
  compiler::pack(graph, description, file,
                 compiler::calibrate_for_library(graph, description, samples_of(graph, options, annotations)));
  file.commit();
}

Model::Model(std::shared_ptr<const detail::Program> program) : Module(load(*program)), program_(std::move(program)) {}

Module Model::load(const detail::Program& program) {
  compiler::Options options = with_name(program.options);
  const Target& target = options.code.target;
  if (target.runs_here())
    return Module(compiler::load_compiled(*program.graph, options),
                  {.threads = program.threads, .device = program.device});
  struct Foreign : Module {
    Foreign(const std::string& graph_json, std::string reason, detail::ModuleParts parts)
        : Module(graph_json, std::move(reason), std::move(parts)) {}
  };
  const std::string reason = target.loads_here() && target.has_gpu() ? ": " + survey(target.gpu.kind).why_none : "";
  if (target.is_macos) options.linkage = compiler::Linkage::object;
  const compiler::Artifact artifact = compiler::compile(*program.graph, options);
  const auto library = std::make_shared<Buffer>(map_file(artifact.library));
  return Foreign(artifact.description,
                 fmt::format("this machine cannot run code for {}{}; export the model, or compile it for 'native'",
                             target.name, reason),
                 {library->bytes(), {}, program.threads, program.device, library});
}

void Model::export_library(const fs::path& path, const ExportOptions& options) const {
  const compiler::ExportPaths paths{path, options.graph, options.params};
  const InputLog inputs(program_->sources);
  compiler::Options chosen = program_->options;
  if (!options.name.empty()) chosen.name = options.name;
  chosen.system_library = options.system_lib;
  compiler::Exporter(paths).write(*program_->graph, chosen);
}

std::vector<OutputError> Model::measure_error() const {
  const graph::Graph& graph = *program_->graph;
  std::vector samples = program_->samples;
  if (samples.empty()) samples.push_back(compiler::generated_sample(graph));
  std::vector<OutputError> errors;
  for (const auto& [name, cosine, error] : compiler::measure_error(graph, with_name(program_->options), samples))
    errors.push_back({name, cosine, error});
  return errors;
}

Model compile(const std::string& source, const CompileOptions& options) {
  const InputLog inputs;
  importer::Model model = load_source(source, options);
  if (!model.attachment.empty() && options.precision != "f32") {
    throw UserError(
        "precision is for networks; a language model takes its own from its file, which `planish convert --quantize` "
        "can change");
  }
  const auto program = std::make_shared<detail::Program>(std::move(model.graph), options, model.annotations());
  program->sources = inputs.files();
  program->options.attachment = std::move(model.attachment);
  return Model(program);
}

void pack(const std::string& source, const fs::path& library, const fs::path& params, const CompileOptions& options) {
  const InputLog inputs;
  InputLog::claim(params);
  const importer::Model model = load_source(source, options);
  detail::pack_graph(*model.graph, library, params, options, model.annotations());
}

bool is_available(const std::string& name) {
  if (std::ranges::count(ops::vendor_names(), name) > 0) {
    const graph::Import import = ops::vendor_library(name);
    // Never closed, as when a model loads it.
    return dlopen(import.library.c_str(), RTLD_NOW) ||
           (!import.older.empty() && dlopen(import.older.c_str(), RTLD_NOW));
  }
  for (const DeviceKind kind : kGpuKinds) {
    const std::string start = fmt::format("{}:", name_of(kind));
    const bool has_number =
        name.size() > start.size() && name.find_first_not_of("0123456789", start.size()) == std::string::npos;
    if (name.starts_with(start) && has_number) return std::ranges::count(devices(), name, &DeviceInfo::name) > 0;
  }
  try {
    return find_target(name).runs_here();
  } catch (const UserError& error) {
    throw UserError("{}; or a device as in cuda:0, or one of the libraries {}", error.what(),
                    join(ops::vendor_names()));
  }
}

}  // namespace planish
