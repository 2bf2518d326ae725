#include "text/bpe.h"

#include <algorithm>
#include <queue>

#include "base/error.h"
#include "io/read_limits.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

/// True if the scores differ. Some converters give a SentencePiece vocabulary merges, and one score for every token.
bool has_scores(const Vocabulary& vocabulary) {
  std::optional<float> first;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.kinds[token] != TokenKind::normal) continue;
    if (first && vocabulary.scores[token] != *first) return true;
    first = vocabulary.scores[token];
  }
  return false;
}

}  // namespace

/// A stretch of a word, in a list that merging shortens.
struct Bpe::Symbol {
  std::string_view spelling;
  Token token;
  int previous;
  int next;
};

Bpe::Bpe(const Vocabulary& vocabulary, const Rules& rules)
    : vocabulary_(vocabulary),
      rules_(rules),
      has_ranks_(vocabulary.names_its_rules() || !vocabulary.rules.empty() ||
                 (!vocabulary.merges.empty() && !has_scores(vocabulary))) {
  std::vector<bool> is_left_out(vocabulary.size());
  for (const Token token : vocabulary.added_only) is_left_out[token] = true;
  by_spelling_.reserve(vocabulary.size());
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (!is_left_out[token] && vocabulary.kinds[token] != TokenKind::unused && !vocabulary.spellings[token].empty())
      by_spelling_.emplace(vocabulary.spellings[token], token);
  }
  if (!has_ranks_) return;
  ranks_.reserve(vocabulary.merges.size());
  for (int rank = 0; rank < std::ssize(vocabulary.merges); ++rank) {
    const auto [entry, is_new] = ranks_.emplace(vocabulary.merges[rank], rank);
    // Of a merge that is listed twice, llama.cpp keeps the first rank and the tokenizers package the last.
    if (!is_new && !vocabulary.rules.empty()) entry->second = rank;
  }
}

Token Bpe::find(std::string_view spelling, bool may_control) const {
  const auto found = by_spelling_.find(spelling);
  return found == by_spelling_.end() || (!may_control && vocabulary_.is_control(found->second)) ? kNoToken
                                                                                                : found->second;
}

Tokens Bpe::byte_tokens(std::string_view bytes) const {
  if (!rules_.falls_back_on_bytes) return {};
  Tokens tokens;
  for (const unsigned char byte : bytes) {
    tokens.push_back(find(fmt::format("<0x{:02X}>", byte), true));
    if (tokens.back() == kNoToken) return {};
  }
  return tokens;
}

Token Bpe::unknown_for(std::string_view character) const {
  const Token unknown = rules_.unknown ? find(*rules_.unknown, true) : kNoToken;
  if (unknown == kNoToken) {
    throw UserError("the model has no token for '{}', and no unk_token to stand for it",
                    io::escape_invalid_utf8(character));
  }
  return unknown;
}

std::optional<Bpe::Merge> Bpe::merge_of(const Symbol& left, const Symbol& right, bool may_control) const {
  const Token result = find(std::string(left.spelling).append(right.spelling), may_control);
  if (result == kNoToken) return std::nullopt;
  if (!has_ranks_) {
    if (vocabulary_.kinds[result] == TokenKind::byte || vocabulary_.is_control(result)) return std::nullopt;
    return Merge{vocabulary_.scores[result], result};
  }
  const auto rank = ranks_.find(std::string(left.spelling).append(" ").append(right.spelling));
  if (rank == ranks_.end()) return std::nullopt;
  return Merge{-static_cast<float>(rank->second), result};
}

std::vector<Bpe::Symbol> Bpe::merged(std::vector<Symbol> symbols, bool may_control) const {
  struct Candidate {
    Merge merge;
    int left;
    std::size_t length;

    bool operator<(const Candidate& other) const {
      return std::pair(merge.urgency, other.left) < std::pair(other.merge.urgency, left);
    }
  };
  const int count = static_cast<int>(symbols.size());
  const auto pair_length = [&](int left) -> std::size_t {
    if (left < 0 || symbols[left].next == count || symbols[left].spelling.empty()) return 0;
    return symbols[left].spelling.size() + symbols[symbols[left].next].spelling.size();
  };
  std::priority_queue<Candidate> queue;
  const auto consider = [&](int left) {
    if (pair_length(left) == 0) return;
    if (const auto merge = merge_of(symbols[left], symbols[symbols[left].next], may_control))
      queue.push({*merge, left, pair_length(left)});
  };
  for (int i = 0; i < count; ++i) std::tie(symbols[i].previous, symbols[i].next) = std::pair(i - 1, i + 1);
  for (int i = 0; i < count; ++i) consider(i);
  while (!queue.empty()) {
    const Candidate best = queue.top();
    queue.pop();
    // The queue's entry is stale if either symbol has been merged since it was added.
    if (pair_length(best.left) != best.length) continue;
    Symbol& left = symbols[best.left];
    Symbol& right = symbols[left.next];
    left = {vocabulary_.spellings[best.merge.result], best.merge.result, left.previous, right.next};
    right.spelling = {};
    if (left.next < count) symbols[left.next].previous = best.left;
    consider(left.previous);
    consider(best.left);
  }
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.spelling.empty(); });
  return symbols;
}

void Bpe::encode_by_ranks(std::string_view word, bool may_control, Tokens& tokens) const {
  std::vector<Symbol> symbols;
  const auto add = [&](Token token) {
    if (token != kNoToken) symbols.push_back({vocabulary_.spellings[token], token});
  };
  // As in the tokenizers package, the unknown token is emitted only before the next known character, after any byte
  // tokens.
  Token waiting = kNoToken;
  for (const std::string_view character : characters(word)) {
    if (const Token token = find(character, may_control); token != kNoToken) {
      add(std::exchange(waiting, kNoToken));
      add(token);
    } else if (const Tokens bytes = byte_tokens(character); !bytes.empty()) {
      std::ranges::for_each(bytes, add);
    } else if (rules_.unknown) {
      if (!rules_.fuses_unknown) add(waiting);
      waiting = unknown_for(character);
    }
  }
  add(waiting);
  for (const Symbol& symbol : merged(std::move(symbols), may_control)) tokens.push_back(symbol.token);
}

void Bpe::encode_by_scores(std::string_view word, bool may_control, Tokens& tokens) const {
  std::vector<Symbol> symbols;
  for (const std::string_view character : characters(word))
    symbols.push_back({character, find(character, may_control)});
  bool was_unknown = false;
  for (const Symbol& symbol : merged(std::move(symbols), may_control)) {
    const Tokens bytes = symbol.token == kNoToken ? byte_tokens(symbol.spelling) : Tokens();
    const bool is_unknown = symbol.token == kNoToken && bytes.empty();
    if (symbol.token != kNoToken) tokens.push_back(symbol.token);
    tokens.insert(tokens.end(), bytes.begin(), bytes.end());
    if (is_unknown && !was_unknown) tokens.push_back(unknown_for(symbol.spelling));
    was_unknown = is_unknown;
  }
}

void Bpe::encode(std::string_view word, bool may_control, Tokens& tokens) const {
  if (word.size() > INT32_MAX) throw UserError("a word of {} bytes is too long to merge", word.size());
  const bool tries_whole =
      rules_.ignores_merges || (rules_.takes_lines_whole && word.find_first_not_of('\n') == std::string_view::npos);
  if (const Token whole = tries_whole ? find(word, may_control) : kNoToken; whole != kNoToken) {
    tokens.push_back(whole);
  } else if (has_ranks_) {
    encode_by_ranks(word, may_control, tokens);
  } else {
    encode_by_scores(word, may_control, tokens);
  }
}

}  // namespace planish::text
