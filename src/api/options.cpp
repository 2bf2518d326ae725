#include "api/options.h"

#include "api/weights.h"
#include "base/text.h"
#include "base/usage.h"
#include "compiler/driver/error_budget.h"
#include "import/models/source.h"
#include "io/tensors/formats.h"
#include "target/gpus.h"

namespace planish::detail {
namespace {

Dim size_from(const SizeOrName& size, const std::string& input) {
  const auto* name = std::get_if<std::string>(&size);
  if (name ? !name->empty() && *name == c_identifier(*name) : std::get<std::int64_t>(size) >= 0) {
    return name ? Dim::symbol(*name) : Dim(std::get<std::int64_t>(size));
  }
  throw UsageError("the shape of '{}' has the size {}; expected a count, or a name such as 'batch' to leave it free",
                   input, name ? "'" + *name + "'" : std::to_string(std::get<std::int64_t>(size)));
}

bool has_samples(const CompileOptions& options) {
  return std::visit([](const auto& samples) { return !samples.empty(); }, options.calibrate);
}

io::TensorFile open_weights(const std::string& path) try {
  return io::open_tensors(path);
} catch (const FormatError& error) {
  throw FormatError(error.cause(), error.path(), error.tensor(), option_name("weights") + ": " + error.what());
}

void check_threads_and_device(const CompileOptions& options) {
  constexpr int kMostThreads = 4096;
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw UsageError("{} is {}; expected 1 to {}, or 0 for all CPUs", option_name("threads"), options.threads,
                     kMostThreads);
  }
  if (options.device < 0)
    throw UsageError("{} is {}; expected a number from `planish devices`", option_name("device"), options.device);
}

}  // namespace

bool has_weights(const CompileOptions& options) { return !options.weights.empty() || !options.weight_values.empty(); }

bool has_language_options(const CompileOptions& options) {
  return options.context != 0 || !options.quantize.empty() || !options.lora.empty();
}

importer::ModelSource find_source(const std::string& name, const CompileOptions& options) {
  importer::models::parse_quantization(options.quantize);  // A mistake should not wait for a download.
  return importer::find_model(
      name, {.is_language_model = has_language_options(options), .brings_weights = has_weights(options)});
}

importer::ImportOptions import_options(const CompileOptions& options) {
  importer::ImportOptions result{.context = options.context,
                                 .stateful = options.stateful,
                                 .quantize = importer::models::parse_quantization(options.quantize),
                                 .lora = options.lora};
  if (!options.weights.empty() && !options.weight_values.empty())
    throw UsageError("weights and weight_values are both given; choose the file or the arrays");
  if (!options.weights.empty()) result.weights = open_weights(options.weights);
  if (!options.weight_values.empty()) result.weights = tensor_file_of(options.weight_values);
  for (const auto& [input, sizes] : options.shape) {
    Shape& shape = result.shapes[input];
    for (const SizeOrName& size : sizes) shape.push_back(size_from(size, input));
  }
  return result;
}

compiler::Options compiler_options(const CompileOptions& options) {
  check_threads_and_device(options);
  if (options.optimize != "speed" && options.optimize != "size")
    throw UsageError("{} is '{}'; expected speed or size", option_name("optimize"), options.optimize);
  const ElementType precision = as_usage("", [&] { return compiler::parse_precision(options.precision); });
  const Target target = as_usage(option_name("target") + ": ", [&] {
    return find_target(options.target.empty() ? "native" : options.target, precision == ElementType::bf16);
  });
  compiler::Options result{.code = {.target = target,
                                    .exact = options.exact,
                                    .small = options.optimize == "size",
                                    .level = options.opt_level,
                                    .precision = precision},
                           .libraries = {options.libs.begin(), options.libs.end()}};
  if (!options.name.empty()) result.name = options.name;
  if (options.min_cosine && precision != ElementType::i8)
    throw UsageError("{} is for {}", option_name("min_cosine"), option_name("precision", "int8"));
  result.int8.min_cosine = options.min_cosine.value_or(compiler::kDefaultMinCosine);
  result.check();
  return result;
}

void check_for_language_model(const CompileOptions& options) {
  if (options.stateful)
    throw UsageError("{} is for ONNX models; a language model always keeps its KV cache", option_name("stateful"));
  if (options.precision == "f32" && !has_samples(options)) return;
  const Target target = compiler_options(options).code.target;
  const bool has_tensor_cores = target.has_gpu() && target.gpu.tensor_instruction(ElementType::bf16);
  if (options.precision == "bf16" && has_tensor_cores && !has_samples(options)) return;
  throw UsageError(
      "{} is for networks; a language model takes its own from its file, or from {}. The exception is bf16, "
      "without samples, on CUDA",
      option_name("precision"), option_name("quantize"));
}

void check_for_network(const CompileOptions& options) {
  if (options.precision == "f32" && has_samples(options))
    throw UsageError("{} is for {} or bf16", option_name("calibrate"), option_name("precision", "int8"));
}

void check_for_library(const importer::ModelSource& source, const CompileOptions& options) {
  check_threads_and_device(options);
  const CompileOptions usual;
  std::vector<std::string> given;
  const auto refuse = [&](std::string_view keyword, bool is_given) {
    if (is_given) given.push_back(option_name(keyword));
  };
  refuse("weights", has_weights(options));
  refuse("target", !options.target.empty() && options.target != usual.target);
  refuse("precision", options.precision != usual.precision);
  refuse("optimize", options.optimize != usual.optimize);
  refuse("exact", options.exact);
  refuse("libs", !options.libs.empty());
  refuse("opt_level", options.opt_level != usual.opt_level);
  refuse("name", !options.name.empty());
  refuse("context", options.context != 0);
  refuse("quantize", !options.quantize.empty());
  refuse("lora", !options.lora.empty());
  refuse("stateful", options.stateful);
  refuse("calibrate", has_samples(options));
  refuse("min_cosine", options.min_cosine.has_value());
  refuse("untuned", options.untuned);
  if (!given.empty()) throw UsageError("{} is compiled already, so {} cannot apply", source.name, join(given, " and "));
}

void require_loadable(const Target& target) {
  if (!target.loads_here()) {
    throw UserError("code for {} cannot run on this {} machine; compile it into a library for another", target.name,
                    name_of(kHostPlatform.architecture));
  }
  if (target.has_gpu() && !target.runs_here()) throw UserError("{}", survey(target.gpu.kind).why_none);
}

}  // namespace planish::detail
