#include "text/letter_case.h"

#include <utf8proc.h>

#include <array>

#include "text/pattern.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

constexpr char32_t kCapitalSigma = U'Σ';
constexpr char32_t kCapitalDottedI = U'İ';
constexpr char32_t kSmallIota = U'ι';

/// Tells if the first character that `take` gives, after any accents and apostrophes, has a case.
bool reaches_cased(std::string_view text, std::string_view (*take)(std::string_view&)) {
  static const Pattern kIgnorable = Pattern::regex(R"(\p{Case_Ignorable})");
  while (!text.empty()) {
    if (const std::string_view character = take(text); !kIgnorable.occurs_in(character)) return is_cased(character);
  }
  return false;
}

std::string lowered(utf8proc_int32_t code, std::string_view character, std::string_view text) {
  if (code == kCapitalDottedI) return "i\u0307";
  const std::size_t start = character.data() - text.data();
  const bool is_final_sigma = code == kCapitalSigma && reaches_cased(text.substr(0, start), take_last_character) &&
                              !reaches_cased(text.substr(start + character.size()), take_character);
  return is_final_sigma ? "ς" : encode_character(utf8proc_tolower(code));
}

/// utf8proc maps only one character to one. The small letters that become several are those that fold to several.
std::string raised(utf8proc_int32_t code, LetterCase wanted) {
  const auto raise = wanted == LetterCase::title ? utf8proc_totitle : utf8proc_toupper;
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU ||
      (wanted == LetterCase::title && utf8proc_category(raise(code)) == UTF8PROC_CATEGORY_LT))
    return encode_character(raise(code));
  std::string result = encode_character(raise(folded[0]));
  for (int i = 1; i < count; ++i) {
    // In title case, only the first letter is raised, and a Greek iota stays beneath it.
    const bool is_raised = wanted == LetterCase::upper || !is_cased(encode_character(folded[0]));
    result += is_raised                 ? encode_character(raise(folded[i]))
              : folded[i] == kSmallIota ? "\u0345"
                                        : encode_character(folded[i]);
  }
  return result;
}

}  // namespace

bool is_cased(std::string_view character) {
  static const Pattern kCased = Pattern::regex(R"(\p{Cased})");
  return kCased.occurs_in(character);
}

std::string in_case(LetterCase wanted, std::string_view character, std::string_view text) {
  const utf8proc_int32_t code = first_code(character);
  if (code < 0) return std::string(character);
  return wanted == LetterCase::lower ? lowered(code, character, text) : raised(code, wanted);
}

std::string in_case(LetterCase wanted, std::string_view text) {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) result += in_case(wanted, take_character(rest), text);
  return result;
}

}  // namespace planish::text
