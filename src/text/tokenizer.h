#pragma once

#include "text/added_tokens.h"
#include "text/bpe.h"

namespace planish::text {

/// `Tokenizer::quote` puts this byte inside the spelling of a control token to hide it. No UTF-8 text holds the byte.
inline constexpr std::string_view kQuoteMark = "\xff";

/// Text to tokens and back. Safe from any thread.
class Tokenizer {
 public:
  /// `source` is for messages.
  Tokenizer(Vocabulary vocabulary, const std::string& source);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Adds no BOS or other token. The spelling of a control token gives that token, except in parts that `quote` has
  /// marked.
  Tokens encode(std::string_view text, bool has_quoted_parts = false) const;
  /// Marks `text`, which must be UTF-8, so that none of it becomes a control token.
  std::string quote(std::string_view text) const;
  /// Puts BOS, and whatever else the model expects first, before `tokens` unless they have it.
  Tokens with_begin(Tokens tokens) const;
  /// A prompt as the model expects it: `with_begin`, and then any tokens that the tokenizer puts after a text.
  Tokens encode_prompt(std::string_view text) const;

  /// The bytes of one token, which may be part of a character. Throws UserError if there is no such token.
  std::string piece(Token token) const;
  /// What the model's decoder makes of the tokens, or without one, the inverse of `encode`.
  std::string decode(std::span<const Token> tokens) const;

  bool is_control(Token token) const { return vocabulary_.is_control(token); }
  bool ends_reply(Token token) const;

 private:
  /// The text that gives the token, and the token's text for the decoder. Both throw UserError for an unknown token.
  std::string spelling_of(Token token) const;
  std::string decoder_input(Token token) const;
  bool may_open_control(std::string_view text) const;

  Vocabulary vocabulary_;
  Rules rules_;
  Bpe bpe_;
  std::vector<bool> is_normalized_;
  /// Added tokens that are matched before normalising, and those that are matched after it.
  AddedTokens verbatim_;
  AddedTokens normalized_;
  // For `quote`.
  AddedTokens controls_;
  AddedTokens template_tags_;
  std::array<bool, 256> opens_controls_{};  ///< By the first byte.
};

}  // namespace planish::text
