#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "api/weights.h"
#include "base/text.h"
#include "base/usage.h"
#include "io/tensors/containers.h"
#include "io/tensors/zip.h"
#include "ir/graph/ops.h"
#include "run/module/types.h"
#include "target/gpus.h"

namespace planish {
namespace {

namespace fs = std::filesystem;
using detail::Compilation;

PrecisionReport report_precision(const Compilation& compilation, const compiler::Artifact& artifact) {
  PrecisionReport report = compilation.int8_report.value_or(PrecisionReport());
  report.samples = static_cast<int>(compilation.samples.size());
  for (const auto& step : artifact.steps) {
    if (step.flops == 0) continue;
    ++report.products;
    report.low_precision_products += step.operand_type == compilation.options.code.precision ? 1 : 0;
  }
  // A language model's kernels round what its graph does not, so a trial of the graph would find no error.
  if (!compilation.options.attachment.empty()) {
    report.unmeasured = "for a language model, compare `planish perplexity` in both precisions";
    return report;
  }
  try {
    report.outputs = compilation.measure_error();
  } catch (const Error& error) {
    report.unmeasured = error.what();
  }
  return report;
}

/// Returns whether `source` is a file of tensors without a graph. A pipe is taken for a model, as it can be read once.
bool holds_only_weights(const importer::ModelSource& source) {
  std::error_code absent;
  if (source.kind != importer::ModelKind::onnx || !fs::is_regular_file(source.file, absent)) return false;
  const Buffer start = io::Source::open(source.file).head(4096);
  const io::Bytes head = start.bytes();
  return io::looks_like_zip(head) || io::looks_like_parameter_file(head) || io::looks_like_tvm_params(head) ||
         io::looks_like_torch_legacy(head) || io::looks_like_safetensors(head) || io::looks_like_shard_index(head);
}

}  // namespace

Model::Model(std::shared_ptr<const Compilation> compilation)
    : Module(load(*compilation)), compilation_(std::move(compilation)) {
  set_source(compilation_);
}

Module Model::load(const Compilation& compilation) {
  const Target& target = compilation.options.code.target;
  if (target.runs_here())
    return Module(compilation.load(), {.threads = compilation.threads, .device = compilation.device});
  struct Foreign : Module {
    Foreign(const std::string& graph_json, std::string reason, detail::ModuleParts parts)
        : Module(graph_json, std::move(reason), std::move(parts)) {}
  };
  const std::string reason = target.loads_here() && target.has_gpu() ? ": " + survey(target.gpu.kind).why_none : "";
  compiler::Options options = compilation.options;
  if (target.platform.format == ObjectFormat::mach_o) options.linkage = compiler::Linkage::object;
  const compiler::Artifact artifact = compiler::compile(*compilation.graph, options);
  const auto library = std::make_shared<Buffer>(map_file(artifact.library));
  return Foreign(artifact.description,
                 fmt::format("this machine cannot run code for {}{}; export the model, or compile it for 'native'",
                             target.name, reason),
                 {library->bytes(), {}, compilation.threads, compilation.device, library});
}

void Model::export_library(const fs::path& path, const ExportOptions& options) const {
  const InputLog inputs(compilation_->sources);
  compiler::Exporter exporter({path, options.graph, options.params});
  // The code comes from the first weights, since the passes might choose otherwise for later ones.
  compilation_->write(exporter, options, held_weights().packed);
}

std::vector<OutputError> Model::measure_error() const {
  return current_compilation(held_weights(), "measure_error").measure_error();
}

std::vector<WideLayer> Model::wide_layers() const {
  return compilation_->int8_report ? compilation_->int8_report->wide_layers : std::vector<WideLayer>();
}

Model compile(const std::string& source, const CompileOptions& options) {
  return Model(Compilation::of(detail::find_source(source, options), options));
}

LibraryReport compile_library(const std::string& source, const fs::path& path, const CompileOptions& options,
                              const ExportOptions& files) {
  const InputLog inputs;
  const compiler::ExportPaths paths{path, files.graph, files.params};
  as_usage("", [&] { paths.check(); });
  compiler::Exporter exporter(paths);
  const auto compilation = Compilation::of(detail::find_source(source, options), options);
  const compiler::Artifact artifact = compilation->write(exporter, files);
  LibraryReport report{paths.header(), artifact.library_bytes, artifact.description,
                       static_cast<int>(compilation->options.code.tuning.size())};
  if (compilation->options.code.precision != ElementType::f32)
    report.precision = report_precision(*compilation, artifact);
  return report;
}

Module load_model(const std::string& source, const CompileOptions& options, const fs::path& params,
                  const WeightMap& weights) {
  const importer::ModelSource found = detail::find_source(source, options);
  LoadOptions loading{.threads = options.threads, .device = options.device};
  if (!params.empty()) loading.params = params;
  if (found.kind != importer::ModelKind::library) {
    const auto compilation = Compilation::of(found, options);
    if (weights.empty()) return Module(compilation->load(), loading);
    detail::require_loadable(compilation->options.code.target);
    Module model = Model(compilation);  // Only a Model can replace any one weight alone.
    if (loading.params) model.load_params(*loading.params);
    model.load_params(weights);
    return model;
  }

  detail::check_for_library(found, options);
  Module module = load_module(found.file, loading);
  if (!weights.empty()) module.load_params(weights);
  if (!module.has_weights())
    throw UserError("{} holds no weights; give its parameter file with {}", source, option_name("params"));
  for (const auto& [name, sizes] : options.shape) {
    const TensorInfo& input = module.inputs()[module.input_index(name)];
    const auto fits = [](const SizeOrName& size, std::int64_t fixed) {
      return fixed < 0 || std::holds_alternative<std::string>(size) || std::get<std::int64_t>(size) == fixed;
    };
    if (!std::ranges::equal(sizes, input.shape, fits))
      throw UserError("{}: input '{}' was compiled as {}", option_name("shape"), name, input.type());
  }
  return module;
}

NDArray load_picture(const Module& model, const std::string& input, const fs::path& path,
                     const std::map<std::string, std::int64_t>& sizes) {
  const TensorInfo& info = model.inputs()[model.input_index(input)];
  graph::TensorType type{internal(info.dtype), {info.shape.begin(), info.shape.end()}};
  for (std::size_t axis = 0; axis < info.shape.size(); ++axis) {
    if (info.shape[axis] >= 0) continue;
    const auto chosen = sizes.find(info.dim_names[axis]);
    type.shape[axis] = chosen == sizes.end() ? Dim::symbol(info.dim_names[axis]) : Dim(chosen->second);
    if (chosen != sizes.end() && chosen->second < 1)
      throw UserError("the size '{}' of a picture is {}; expected at least 1", chosen->first, chosen->second);
  }
  const auto description = nlohmann::ordered_json::parse(model.graph_json());
  return to_ndarray(compiler::read_picture(path, description.at("annotations"), input, type));
}

void pack(const std::string& source, const fs::path& library, const fs::path& params, const CompileOptions& options) {
  const InputLog inputs;
  InputLog::claim(params);
  const importer::ModelSource found = detail::find_source(source, options);
  if (holds_only_weights(found)) {
    if (detail::has_weights(options) || !options.shape.empty() || detail::has_language_options(options) ||
        options.stateful || options.min_cosine ||
        !std::visit([](const auto& samples) { return samples.empty(); }, options.calibrate))
      throw UsageError("{} holds only weights, so no option applies; give the model that they are for", source);
    detail::pack_tensors(io::open_tensors(found.file), library, params);
    return;
  }
  const importer::ModelGraph model = importer::import_graph(found, detail::import_options(options));
  detail::pack_graph(*model.graph, library, params, options, model.annotations(), model.fingerprint);
}

void pack(const WeightMap& weights, const fs::path& library, const fs::path& params) {
  const InputLog inputs;
  InputLog::claim(params);
  detail::pack_tensors(detail::tensor_file_of(weights), library, params);
}

bool is_available(const std::string& name) {
  if (std::ranges::count(ops::vendor_names(), name) > 0) {
    const graph::Import import = ops::vendor_library(name);
    // The library stays open, as it does when a model loads it.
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
