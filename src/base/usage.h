// Mistakes in options, named as their reader typed them: a flag in the command, a keyword in Python and C++.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace planish {

/// An option has a value that it cannot take, or contradicts another. The command exits with 2.
class UsageError : public UserError {
 public:
  using UserError::UserError;
};

/// Calls `use`, and turns any Error into a UsageError whose message starts with `prefix`.
template <class Use>
auto as_usage(std::string_view prefix, const Use& use) {
  try {
    return use();
  } catch (const Error& error) {
    throw UsageError("{}{}", prefix, error.what());
  }
}

/// Makes the functions below give flags for the rest of the process. The command calls this before anything else.
void spell_options_as_flags();

/// The option with the keyword "opt_level" is "--opt-level" in the command, and "`opt_level`" in a program. With a
/// value it is "--opt-level 2", or "`opt_level=2`".
std::string option_name(std::string_view keyword, std::string_view value = {});

/// An example that gives the named input a shape with a free height and width.
std::string example_shape_option(std::string_view input);

}  // namespace planish
