#pragma once

#include <string>
#include <string_view>

#include "io/known_models.h"

namespace planish::text {

/// The name that we write to GGUF for rules that llama.cpp has no name for. llama.cpp then refuses the file, which is
/// better than cutting words by other rules.
inline constexpr std::string_view kUnnamedPretokenizer = "planish";

/// Both throw FormatError, naming `source`. The second is for files that name none.
const io::Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source);
std::string usual_pretokenizer(std::string_view architecture, const std::string& source);

/// Texts on which any two of the known pre-tokenizers differ. Models spell the same rules in many ways, so rules are
/// compared by how they cut these.
const std::vector<std::string>& probe_texts();

}  // namespace planish::text
