#pragma once

#include <optional>
#include <unordered_map>

#include "text/rules.h"

namespace planish::text {

/// Byte-pair encoding of one word: by the ranks of the merges, or as SentencePiece does, by the scores of their
/// results.
class Bpe {
 public:
  /// Both arguments must outlive this object.
  Bpe(const Vocabulary& vocabulary, const Rules& rules);

  /// Appends the word's tokens. Merging gives no control token unless `may_control`. Throws UserError if a character
  /// has no token, and the rules have no fallback for it.
  void encode(std::string_view word, bool may_control, Tokens& tokens) const;

 private:
  struct Symbol;
  struct Merge {
    float urgency;
    Token result;
  };

  Token find(std::string_view spelling, bool may_control) const;
  /// The byte-fallback tokens for `bytes`. Empty if the rules have no such fallback, or a byte has no token.
  Tokens byte_tokens(std::string_view bytes) const;
  Token unknown_for(std::string_view character) const;
  std::optional<Merge> merge_of(const Symbol& left, const Symbol& right, bool may_control) const;
  std::vector<Symbol> merged(std::vector<Symbol> symbols, bool may_control) const;
  void encode_by_ranks(std::string_view word, bool may_control, Tokens& tokens) const;
  void encode_by_scores(std::string_view word, bool may_control, Tokens& tokens) const;

  const Vocabulary& vocabulary_;
  const Rules& rules_;
  bool has_ranks_;
  std::unordered_map<std::string_view, Token> by_spelling_;
  std::unordered_map<std::string_view, int> ranks_;
};

}  // namespace planish::text
