#include "api/options.h"
#include "base/usage.h"
#include "compiler/driver/cache.h"
#include "import/models/source.h"
#include "planish/runtime.h"
#include "tasks/state.h"

namespace planish {
namespace {

compiler::Loaded compile_language_model(const importer::ModelSource& source, const CompileOptions& given) {
  const compiler::Options options = detail::compiler_options(given);
  detail::require_loadable(options.code.target);
  const importer::models::LanguageSource model(source);
  return compiler::load_by_identity(model.identity(given.context), options, [&](compiler::Options& chosen) {
    chosen.attachment = model.attachment(given.context);
    return model.graph(given.context);
  });
}

}  // namespace

LanguageModel load_language_model(const std::string& source, const LanguageOptions& options) {
  const CompileOptions given{.target = options.target,
                             .optimize = options.optimize,
                             .exact = options.exact,
                             .libs = options.libs,
                             .opt_level = options.opt_level,
                             .threads = options.threads,
                             .context = options.context};
  const importer::ModelSource found = importer::find_model(source, {.is_language_model = true});
  compiler::Loaded loaded;
  if (found.kind == importer::ModelKind::library) {
    detail::check_for_library(found, given);
    loaded = {run::open_code(found.file), run::map_parameters(options.params)};
  } else if (options.params.empty()) {
    loaded = compile_language_model(found, given);
  } else {
    throw UsageError("{} is for a compiled library, which {} is not", option_name("params"), source);
  }
  return detail::make_language_model(loaded.code, loaded.parameters, options.threads, source, planish_runtime_host());
}

}  // namespace planish
