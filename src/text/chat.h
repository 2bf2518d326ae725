#pragma once

#include <variant>

#include "planish/language.h"
#include "text/tokenizer.h"

namespace planish::text {

/// Plain messages, or a JSON array of objects, each with a role and whatever other keys the template may read.
using Messages = std::variant<std::span<const Message>, std::string_view>;

/// Applies the model's template, up to the start of its reply. Throws UserError if it has none, or the template
/// refuses.
std::string render_chat(const Vocabulary& vocabulary, const Messages& messages);

/// As `render_chat`, but gives tokens. Only the template's own text gives control tokens, and BOS is not doubled.
Tokens encode_chat(const Tokenizer& tokenizer, const Messages& messages);

}  // namespace planish::text
