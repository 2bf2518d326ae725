#pragma once

#include "text/jinja/value.h"

namespace planish::text::jinja {

/// Renders the part of Jinja that chat templates use, set up as transformers sets it up. Throws UserError, with the
/// line, for whatever is wrong or beyond that part.
std::string render(std::string_view source, const Dict& variables, std::int64_t most_steps = kMostSteps,
                   std::size_t longest_message = 0);

}  // namespace planish::text::jinja
