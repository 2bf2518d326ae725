#pragma once

#include "io/tensors/settings.h"
#include "text/vocabulary.h"

namespace planish::text {

/// Adds the tokens that end a reply in llama.cpp to `other_ends`, since files often name only one of them. `keys` are
/// those under "tokenizer.".
///
/// With `mends_kinds`, a token with such a spelling becomes a control token whatever the file calls it, as in
/// llama.cpp. Without, the kinds are trusted, and a spelling that is also ordinary text, as "</s>" is in HTML, ends a
/// reply only if it is a control token.
void find_end_tokens(const io::Settings& keys, bool mends_kinds, Vocabulary& vocabulary);
/// True if `find_end_tokens` reads this key.
bool is_role_key(std::string_view key);

}  // namespace planish::text
