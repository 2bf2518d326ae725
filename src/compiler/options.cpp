#include "compiler/options.h"

#include "base/error.h"
#include "base/text.h"
#include "graph/ops.h"

namespace planish::compiler {

void Options::check() const {
  if (name != c_identifier(name)) {
    throw UserError("the name '{}' is not a C identifier; '{}' would work", name, c_identifier(name));
  }
  if (code.level < 0 || code.level > 3) throw UserError("the optimisation level is {}; expected 0 to 3", code.level);
  for (const std::string& library : libraries) {
    const std::string expected = ops::vendor_of_products(code.target.gpu.kind);
    if (library == expected) continue;
    throw UserError("a model's operators cannot be handed to '{}' on this target; expected {}", library, expected);
  }
}

}  // namespace planish::compiler
