#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/known_models.h"

namespace planish::text {

inline constexpr std::string_view kSpaces = " {2,}";

/// GGUF's name for rules that llama.cpp has none for. It refuses this one, and so does not cut words by other rules.
inline constexpr std::string_view kUnnamedPretokenizer = "planish";

/// Both throw UserError, naming `source`. The second is for files that name none.
const io::Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source);
std::string usual_pretokenizer(std::string_view architecture, const std::string& source);

/// Our spelling of a regular expression from a tokenizer.json, if it is one that we know.
std::optional<std::string_view> recognise_expression(std::string_view expression);

}  // namespace planish::text
