#pragma once

#include "formats/metadata.h"

namespace planish::text {

using Token = std::int32_t;
using Tokens = std::vector<Token>;
inline constexpr Token kNoToken = -1;

/// With GGUF's numbers.
enum class TokenKind : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };

/// SentencePiece's stand-in for a space.
inline constexpr std::string_view kWordMark = "\u2581";

/// All that a model says about text, as GGUF's "tokenizer." keys hold it.
struct Vocabulary {
  /// Which stretches of text between special tokens get a space in front.
  enum class Prefix : std::uint8_t { none, each, first_unless_spaced, each_unless_spaced };

  bool is_byte_level = false;  ///< BPE by `merges`. Otherwise SentencePiece's, by `scores`.
  std::string pretokenizer;
  Prefix prefix = Prefix::none;
  std::vector<std::string> spellings;
  std::vector<TokenKind> kinds;
  std::vector<float> scores;
  std::vector<std::string> merges;  ///< Two spellings with a space between, the most urgent first.

  Token begin = kNoToken;
  Token end = kNoToken;
  Token unknown = kNoToken;
  Tokens other_ends;
  bool adds_begin = false;
  /// Special tokens that swallow the white space before them, or after them.
  Tokens strip_before;
  Tokens strip_after;
  std::string chat_template;

  /// Throws UserError, naming `source`, if the keys are absent, unknown or at odds.
  static Vocabulary read(const formats::Metadata& metadata, const std::string& source);
  void write(formats::Metadata& metadata) const;

  Token size() const { return static_cast<Token>(spellings.size()); }
  /// By looking at each.
  Token find(std::string_view spelling) const;
};

}  // namespace planish::text
