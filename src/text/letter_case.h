// Unicode's full case mappings, as Python's strings apply them: ß becomes SS, and Σ becomes ς at the end of a word.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace planish::text {

enum class LetterCase : std::uint8_t { lower, upper, title };

/// Tells if the character has a case, so that a letter after it does not start a word.
bool is_cased(std::string_view character);

/// Maps one character, which must be a view into `text`, since its neighbours can matter.
std::string in_case(LetterCase wanted, std::string_view character, std::string_view text);
/// Maps every character. Bytes that belong to none are kept.
std::string in_case(LetterCase wanted, std::string_view text);

}  // namespace planish::text
