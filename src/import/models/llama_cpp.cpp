// Where llama.cpp would run a converted model differently.
#include <cmath>

#include "import/models/hyperparameters.h"
#include "import/models/source.h"

namespace planish::importer::models {

std::vector<std::string> keys_that_llama_cpp_ignores(const io::TensorFile& file) {
  const Hyperparameters model(file, 0);
  const Architecture& kind = model.architecture;
  if (kind.name == "gptj") return {};  // llama.cpp refuses the file.
  GgufKeys keys(file, kind.name);
  std::vector<std::string> ignored;
  const auto add_if = [&](bool matters, std::string_view key) {
    if (matters && keys.has(key)) ignored.push_back(fmt::format("{}.{}", kind.name, key));
  };
  add_if(!kind.is_gemma && model.window > 0 && model.window < model.context, "attention.sliding_window");
  add_if(std::abs(model.score_scale / model.usual_score_scale() - 1) > 1e-6, "attention.scale");
  add_if(true, "planish.activation");
  add_if(kind.name == "gemma2" && model.score_limit == 0, "attn_logit_softcapping");
  add_if(kind.name == "gemma2" && model.logit_limit == 0, "final_logit_softcapping");
  if (keys.string("rope.scaling.type", "") == "yarn") {
    add_if(keys.number("rope.scaling.yarn_beta_fast", 32) != 32, "rope.scaling.yarn_beta_fast");
    add_if(keys.number("rope.scaling.yarn_beta_slow", 1) != 1, "rope.scaling.yarn_beta_slow");
    add_if(!keys.flag("rope.scaling.yarn_truncate", true), "rope.scaling.yarn_truncate");
    add_if(true, "rope.scaling.yarn_attn_factor");
  }
  return ignored;
}

}  // namespace planish::importer::models
