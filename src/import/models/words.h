#pragma once

#include <algorithm>
#include <string_view>

#include "base/text.h"

namespace planish::importer::models {

/// Whether `word` is among `words`, which have spaces between them. In `words`, a `*` at the start or the end of a word
/// stands for any text.
inline bool lists(std::string_view words, std::string_view word) {
  return std::ranges::any_of(split(words, ' '), [&](std::string_view listed) {
    if (listed.starts_with('*')) return word.ends_with(listed.substr(1));
    if (listed.ends_with('*')) return word.starts_with(listed.substr(0, listed.size() - 1));
    return !listed.empty() && listed == word;
  });
}

}  // namespace planish::importer::models
