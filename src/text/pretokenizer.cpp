#include "text/pretokenizer.h"

#include <algorithm>

#include "base/text.h"
#include "io/error.h"

namespace planish::text {

const io::Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source) {
  for (const io::Pretokenizer& known : io::known_pretokenizers()) {
    if (std::ranges::count(known.names, name) > 0) return known;
  }
  throw io::bad_file(
      io::Cause::unsupported, {source}, "unknown pre-tokenizer '{}'; the known ones are {}", name,
      join(io::known_pretokenizers(), ", ", [](const io::Pretokenizer& known) { return join(known.names); }));
}

std::string usual_pretokenizer(std::string_view architecture, const std::string& source) {
  const std::string_view usual = io::tokenizer_defaults(architecture).pretokenizer;
  if (!usual.empty()) return std::string(usual);
  throw io::bad_file(io::Cause::unsupported, {source},
                     "the file names no pre-tokenizer, and {} models use several; convert the original again",
                     architecture);
}

std::optional<std::string_view> recognise_expression(std::string_view expression) {
  // To Oniguruma a class inside a class is their union, but to PCRE2 the first bracket closes both.
  if (expression == R"( ?[^(\s|[.,!?…。，、।۔،])]+)") return io::kWordsBetweenMarks;
  for (const io::Pretokenizer& known : io::known_pretokenizers()) {
    for (const auto* patterns : {&known.patterns, &known.later_patterns}) {
      if (const auto found = std::ranges::find(*patterns, expression); found != patterns->end()) return *found;
    }
  }
  return expression == kSpaces ? std::optional(kSpaces) : std::nullopt;
}

}  // namespace planish::text
