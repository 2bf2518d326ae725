#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "text/pretokenizer.h"
#include "text/vocabulary.h"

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
  /// With the token that the model expects first, if it expects one and `tokens` lack it.
  Tokens with_begin(Tokens tokens) const;

  /// The bytes of one token, which may be part of a character. Throws UserError if there is no such token.
  std::string piece(Token token) const;
  /// The inverse of `encode`.
  std::string decode(std::span<const Token> tokens) const;

  bool is_control(Token token) const;
  bool ends_reply(Token token) const;

 private:
  struct Symbol;
  struct Merge {
    float urgency;
    Token result;
  };

  Token find(std::string_view spelling) const;
  Token special_at(std::string_view text) const;
  void encode_plain(std::string text, bool is_first, Tokens& tokens) const;
  void encode_word(std::string_view word, Tokens& tokens) const;
  std::optional<Merge> merge_of(const Symbol& left, const Symbol& right) const;
  std::vector<Symbol> merged(std::vector<Symbol> symbols) const;

  Vocabulary vocabulary_;
  std::unordered_map<std::string_view, Token> by_spelling_;
  std::unordered_map<std::string_view, int> merge_ranks_;
  std::array<Tokens, 256> specials_;  ///< By their first byte, the longest first.
  const Pretokenizer* rules_ = nullptr;
  WordCutter cutter_;
  WordCutter later_cutter_;
};

}  // namespace planish::text
