#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

inline constexpr std::string_view kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kDigit = R"(\p{N})";
inline constexpr std::string_view kDigits = R"(\p{N}+)";
inline constexpr std::string_view kPunctuationMark = R"([\p{P}$+<=>^~|`])";
inline constexpr std::string_view kPunctuationMarks = R"([\p{P}$+<=>^~|`]+)";
inline constexpr std::string_view kSpaces = " {2,}";

/// GGUF's name for rules that llama.cpp has none for. It refuses this one, and so does not cut words by other rules.
inline constexpr std::string_view kUnnamedPretokenizer = "planish";

/// How byte-level BPE cuts text into words, across which it never merges.
struct Pretokenizer {
  std::vector<std::string_view> names;  ///< As GGUF files have them. The first is the one that we write.
  /// Each cuts what the last has left, into its matches and the stretches between them.
  std::vector<std::string_view> patterns;
  /// The same, on the spelling of bytes, in which Falcon's tokenizer takes such bytes as 0xBD for digits.
  std::vector<std::string_view> later_patterns = {};
  bool composes = false;             ///< Text is put in NFC first.
  bool prefers_whole_words = false;  ///< A word that is a token is not built up by merging.
  bool adds_begin = false;           ///< Unless the file says otherwise.
};

std::span<const Pretokenizer> known_pretokenizers();
/// Both throw UserError, naming `source`. The second is for files that name none.
const Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source);
std::string usual_pretokenizer(std::string_view architecture, const std::string& source);

/// Our spelling of a regular expression from a tokenizer.json, if it is one that we know.
std::optional<std::string_view> recognise_expression(std::string_view expression);

}  // namespace planish::text
