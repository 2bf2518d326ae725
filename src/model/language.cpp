#include "compiler/cache.h"
#include "frontend/llm/source.h"
#include "language/state.h"
#include "loader/description.h"
#include "planish/model.h"
#include "planish/runtime.h"

namespace planish {

LanguageModel load_language_model(const std::string& source, const LanguageOptions& options) {
  const auto opened = [&](loader::Code code, Buffer parameters) {
    return detail::make_language_model(std::move(code), std::move(parameters), options.threads, source,
                                       planish_runtime_host());
  };
  if (loader::is_machine_code(source)) {
    if (options.context != 0 || options.exact)
      throw UserError("{} is compiled already, so context and exact cannot apply", source);
    return opened(loader::open_code(source), loader::map_parameters(options.params));
  }
  if (!options.params.empty()) throw UserError("a parameter file is for a compiled library, which {} is not", source);
  const auto [code, parameters] = [&] {
    const frontend::llm::Source model(source);
    return compiler::load_by_identity(model.identity(options.context), {.code = {find_target("native"), options.exact}},
                                      [&](compiler::Options& chosen) {
                                        chosen.attachment = model.attachment(options.context);
                                        return model.graph(options.context);
                                      });
  }();
  return opened(code, parameters);
}

}  // namespace planish
