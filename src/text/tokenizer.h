#pragma once

#include "text/added_tokens.h"
#include "text/bpe.h"

namespace planish::text {

/// Text to tokens and back. Safe from any thread.
class Tokenizer {
 public:
  /// `source` is for messages.
  Tokenizer(Vocabulary vocabulary, const std::string& source);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Adds no token of its own. The spelling of a control token gives that token, unless `quote` has been over it.
  Tokens encode(std::string_view text, bool has_quoted_parts = false) const;
  /// Marks `text`, which must be UTF-8, so that none of it becomes a control token.
  std::string quote(std::string_view text) const;
  /// With the tokens that the model expects first, if it expects any and `tokens` lack them.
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
  /// As a text must spell the token. Both throw UserError if there is no such token.
  std::string spelling_of(Token token) const;
  std::string decoder_input(Token token) const;

  Vocabulary vocabulary_;
  Rules rules_;
  Bpe bpe_;
  std::vector<bool> is_normalized_;
  /// The first are found in the text as it is given, and the others in what the normaliser makes of the rest.
  AddedTokens verbatim_;
  AddedTokens normalized_;
  AddedTokens controls_;  ///< For `quote`.
};

}  // namespace planish::text
