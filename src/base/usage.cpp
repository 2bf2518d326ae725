#include "base/usage.h"

#include <algorithm>

namespace planish {
namespace {

bool options_are_flags = false;

}  // namespace

void spell_options_as_flags() { options_are_flags = true; }

std::string option_name(std::string_view keyword, std::string_view value) {
  if (!options_are_flags) return fmt::format("`{}{}{}`", keyword, value.empty() ? "" : "=", value);
  std::string flag(keyword);
  std::ranges::replace(flag, '_', '-');
  return fmt::format("--{}{}{}", flag, value.empty() ? "" : " ", value);
}

std::string example_shape_option(std::string_view input) {
  return option_name(
      "shape", options_are_flags ? fmt::format("{}=1x3xHxW", input) : fmt::format("{{'{}': (1, 3, 'H', 'W')}}", input));
}

}  // namespace planish
