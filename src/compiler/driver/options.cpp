#include "compiler/driver/options.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "base/usage.h"
#include "ir/graph/ops.h"

namespace planish::compiler {

std::string_view name_of_precision(ElementType precision) {
  return precision == ElementType::i8 ? "int8" : name_of(precision);
}

ElementType parse_precision(std::string_view name) {
  for (const ElementType precision : {ElementType::f32, ElementType::bf16, ElementType::i8}) {
    if (name == name_of_precision(precision)) return precision;
  }
  throw UserError("the precision is '{}'; expected f32, bf16 or int8", name);
}

void Options::check() const {
  if (name != c_identifier(name))
    throw UsageError("{}: '{}' is not a C identifier; '{}' would work", option_name("name"), name, c_identifier(name));
  if (code.level < 0 || code.level > 3)
    throw UsageError("{} is {}; expected 0 to 3", option_name("opt_level"), code.level);
  if (std::isnan(int8.min_cosine) || int8.min_cosine < 0 || int8.min_cosine > 1)
    throw UsageError("{} is {}; expected 0 to 1, such as 0.999", option_name("min_cosine"), int8.min_cosine);
  if (code.precision == ElementType::i8 && code.target.has_gpu()) {
    throw UsageError("{} is for CPUs; on a GPU, use {}, or compile a model that is stored in f16 or bf16",
                     option_name("precision", "int8"), option_name("precision", "bf16"));
  }
  for (const std::string& library : libraries) {
    const std::string expected = ops::vendor_of_products(code.target.gpu.kind);
    if (library == expected) continue;
    throw UsageError("{}: a model's operators cannot be handed to '{}' on this target; expected {}",
                     option_name("libs"), library, expected);
  }
}

}  // namespace planish::compiler
