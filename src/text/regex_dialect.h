#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace planish::text {

/// Rewrites a regular expression from Oniguruma's dialect, which the tokenizers package runs, into PCRE2's.
///
/// The two read much of the same text differently: `^`, `$`, `\h`, `\s`, `\w`, `{1,3}+`, `(?m)`, `\p{Han}`, and a class
/// inside a class. So every construct is parsed and spelt out again, and any that is not known here throws UserError.
/// `is_valid` tells if PCRE2 takes an expression, which is how the names of scripts and properties are looked up.
std::string to_pcre2(std::string_view expression, const std::function<bool(const std::string&)>& is_valid);

}  // namespace planish::text
