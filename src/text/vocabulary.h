#pragma once

#include <map>

#include "io/tensors/metadata.h"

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

  bool is_byte_level = false;  ///< Tokens spell bytes. Otherwise they spell characters, as SentencePiece's do.
  std::string pretokenizer;    ///< GGUF's name. Empty for SentencePiece's own rules.
  Prefix prefix = Prefix::none;
  std::vector<std::string> spellings;
  std::vector<TokenKind> kinds;
  std::vector<float> scores;
  std::vector<std::string> merges;  ///< Each is two spellings with a space between, in order of rank.

  Token begin = kNoToken;
  Token end = kNoToken;
  Token unknown = kNoToken;
  Tokens other_ends;
  bool adds_begin = false;
  Tokens opening;  ///< Further tokens that go before a text, after BOS if that is added.
  Tokens closing;  ///< What goes after a prompt.
  /// Added tokens that swallow the white space before them, or after them.
  Tokens strip_before;
  Tokens strip_after;
  Tokens whole_words;             ///< Added tokens that count only if no letter or digit touches them.
  Tokens normalized;              ///< Added tokens that are looked for after the normaliser.
  Tokens added_only;              ///< Added tokens that BPE does not know.
  bool composes = false;          ///< Text is put in NFC, whatever `pretokenizer` says.
  bool collapses_spaces = false;  ///< SentencePiece's remove_extra_whitespaces.
  /// The stages of a tokenizer.json, as JSON. If given, they override `pretokenizer` and `prefix`, and `merges`
  /// overrides `scores`. The overridden fields then hold the nearest equivalent, for other programs.
  std::string rules;
  std::string chat_template;
  std::map<std::string, std::string> named_tokens;  ///< More variables for the template, such as "pad_token".

  /// Throws Error, naming `source`, if the keys are absent or at odds.
  static Vocabulary read(const io::Metadata& metadata, const std::string& source);
  /// As `read`, for a model that is not compiled yet: it also refuses each "tokenizer." key that it does not follow.
  static Vocabulary read_strictly(const io::Metadata& metadata, const std::string& source);
  void write(io::Metadata& metadata) const;

  /// True if `pretokenizer` says how text is cut. The merges then have ranks, and scores do not count.
  bool names_its_rules() const { return !pretokenizer.empty(); }
  Token size() const { return static_cast<Token>(spellings.size()); }
  /// Finds a token by a linear search.
  Token find(std::string_view spelling) const;
  bool is_control(Token token) const {
    return kinds[token] == TokenKind::control || kinds[token] == TokenKind::unknown;
  }
};

}  // namespace planish::text
