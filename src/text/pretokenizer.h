#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/known_models.h"

namespace planish::text {

inline constexpr std::string_view kSpaces = " {2,}";

/// The name that we write to GGUF for rules that llama.cpp has no name for. llama.cpp then refuses the file, which is
/// better than cutting words by other rules.
inline constexpr std::string_view kUnnamedPretokenizer = "planish";

/// Both throw FormatError, naming `source`. The second is for files that name none.
const io::Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source);
std::string usual_pretokenizer(std::string_view architecture, const std::string& source);

/// Our spelling of a regular expression from a tokenizer.json, if it is one that we know.
std::optional<std::string_view> recognise_expression(std::string_view expression);

}  // namespace planish::text
