#include "api/options.h"
#include "api/tensor_watch.h"
#include "base/usage.h"
#include "compiler/driver/cache.h"
#include "import/models/source.h"
#include "planish/runtime.h"
#include "run/load_progress.h"
#include "run/module/held_weights.h"
#include "tasks/state.h"

namespace planish {
namespace {

/// A model's code and weights, and the meter that has reported all but the end of their loading.
struct Metered {
  compiler::Loaded loaded;
  io::ProgressMeter meter;
};

Metered open_library(const importer::ModelSource& source, const CompileOptions& given, const LanguageOptions& options) {
  detail::check_for_library(source, given);
  compiler::Loaded loaded{run::open_code(source.file), run::map_parameters(options.params)};
  if (!options.weight_values.empty()) {
    Module module(loaded.code, {.threads = 1});
    if (!options.params.empty()) module.load_params(options.params);
    module.load_params(options.weight_values);
    loaded.parameters = module.held_weights().packed;
  }
  return {loaded, run::report_weights(*loaded.code->info, options.progress)};
}

Metered compile_language_model(const importer::ModelSource& source, const CompileOptions& given,
                               const ProgressCallback& progress) {
  const compiler::Options options = detail::compiler_options(given);
  detail::require_loadable(options.code.target);
  importer::models::LanguageSource model(source, given.lora);
  const std::string identity = model.identity(given.context, given.quantize);
  compiler::Loaded loaded;
  const io::ProgressMeter meter = detail::watch_tensors(model, progress, [&] {
    loaded = compiler::load_by_identity(identity, options, [&](compiler::Options& chosen) {
      chosen.attachment = model.attachment(given.context);
      if (given.quantize.empty()) return model.graph(given.context);
      // Only the graph outlives this copy, so the quantised tensors are freed as soon as they are in the cache.
      importer::models::LanguageSource quantized = model;
      quantized.quantize(given.quantize, given.context);
      return quantized.graph(given.context);
    });
  });
  return {loaded, meter};
}

}  // namespace

LanguageModel load_language_model(const std::string& source, const LanguageOptions& options) {
  const CompileOptions given{.target = options.target,
                             .precision = options.precision,
                             .optimize = options.optimize,
                             .exact = options.exact,
                             .libs = options.libs,
                             .opt_level = options.opt_level,
                             .threads = options.threads,
                             .context = options.context,
                             .quantize = importer::models::parse_quantization(options.quantize),
                             .lora = options.lora};
  detail::check_for_language_model(given);
  const importer::ModelSource found = importer::find_model(source, {.is_language_model = true});
  const bool is_library = found.kind == importer::ModelKind::library;
  if (!is_library && (!options.params.empty() || !options.weight_values.empty()))
    throw UsageError("{} is for a compiled library, which {} is not", option_name("params"), source);
  auto [loaded, meter] =
      is_library ? open_library(found, given, options) : compile_language_model(found, given, options.progress);
  LanguageModel model =
      detail::make_language_model(loaded.code, loaded.parameters, options.threads, source, planish_runtime_host());
  meter.finish();
  return model;
}

}  // namespace planish
