#pragma once

#include "planish/language.h"
#include "text/tokenizer.h"

namespace planish::text {

/// Applies the model's template, up to the start of its reply. Throws UserError if it has none, or the template
/// refuses.
std::string render_chat(const Vocabulary& vocabulary, const std::vector<Message>& messages);

/// The same as tokens. Only the template gives control tokens, and the text starts once.
Tokens encode_chat(const Tokenizer& tokenizer, std::vector<Message> messages);

}  // namespace planish::text
