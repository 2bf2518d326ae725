#include "compiler/driver/cache.h"
#include "import/models/source.h"
#include "planish/model.h"
#include "planish/runtime.h"
#include "run/description.h"
#include "tasks/state.h"

namespace planish {

LanguageModel load_language_model(const std::string& source, const LanguageOptions& options) {
  const auto opened = [&](run::Code code, Buffer parameters) {
    return detail::make_language_model(std::move(code), std::move(parameters), options.threads, source,
                                       planish_runtime_host());
  };
  if (run::is_machine_code(source)) {
    if (options.context != 0 || options.exact)
      throw UserError("{} is compiled already, so context and exact cannot apply", source);
    return opened(run::open_code(source), run::map_parameters(options.params));
  }
  if (!options.params.empty()) throw UserError("a parameter file is for a compiled library, which {} is not", source);
  const auto [code, parameters] = [&] {
    const importer::models::Source model(source);
    return compiler::load_by_identity(model.identity(options.context), {.code = {find_target("native"), options.exact}},
                                      [&](compiler::Options& chosen) {
                                        chosen.attachment = model.attachment(options.context);
                                        return model.graph(options.context);
                                      });
  }();
  return opened(code, parameters);
}

}  // namespace planish
