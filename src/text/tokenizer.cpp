#include "text/tokenizer.h"

#include <charconv>
#include <queue>

#include "base/error.h"
#include "formats/read_limits.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

/// No UTF-8 text holds this byte, so inside the spelling of a control token it keeps that from being recognised.
constexpr std::string_view kQuoteMark = "\xff";

bool is_special(TokenKind kind) {
  return kind == TokenKind::control || kind == TokenKind::user_defined || kind == TokenKind::unknown;
}

bool contains(const Tokens& tokens, Token token) { return std::ranges::find(tokens, token) != tokens.end(); }

}  // namespace

/// A stretch of a word, in a list that merging shortens.
struct Tokenizer::Symbol {
  std::string_view spelling;
  Token token;
  int previous;
  int next;
};

Tokenizer::Tokenizer(Vocabulary vocabulary, const std::string& source) : vocabulary_(std::move(vocabulary)) {
  by_spelling_.reserve(vocabulary_.size());
  for (Token token = 0; token < vocabulary_.size(); ++token) {
    const std::string& spelling = vocabulary_.spellings[token];
    const TokenKind kind = vocabulary_.kinds[token];
    if (spelling.empty() || kind == TokenKind::unused) continue;
    if (is_special(kind)) specials_[static_cast<unsigned char>(spelling[0])].push_back(token);
    if (!is_control(token)) by_spelling_.emplace(spelling, token);
  }
  for (Tokens& tokens : specials_) {
    std::ranges::sort(tokens, {},
                      [&](Token token) { return std::pair(-std::ssize(vocabulary_.spellings[token]), token); });
  }
  if (!vocabulary_.is_byte_level) return;
  rules_ = &find_pretokenizer(vocabulary_.pretokenizer, source);
  cutter_ = WordCutter(rules_->patterns);
  later_cutter_ = WordCutter(rules_->later_patterns);
  merge_ranks_.reserve(vocabulary_.merges.size());
  int rank = 0;
  for (const std::string& merge : vocabulary_.merges) merge_ranks_.emplace(merge, rank++);
}

Token Tokenizer::find(std::string_view spelling) const {
  const auto found = by_spelling_.find(spelling);
  return found == by_spelling_.end() ? kNoToken : found->second;
}

Token Tokenizer::special_at(std::string_view text) const {
  for (const Token token : specials_[static_cast<unsigned char>(text[0])]) {
    if (text.starts_with(vocabulary_.spellings[token])) return token;
  }
  return kNoToken;
}

std::optional<Tokenizer::Merge> Tokenizer::merge_of(const Symbol& left, const Symbol& right) const {
  const Token result = find(std::string(left.spelling).append(right.spelling));
  if (result == kNoToken) return std::nullopt;
  if (!vocabulary_.is_byte_level) {
    if (vocabulary_.kinds[result] == TokenKind::byte) return std::nullopt;
    return Merge{vocabulary_.scores[result], result};
  }
  const auto rank = merge_ranks_.find(std::string(left.spelling).append(" ").append(right.spelling));
  if (rank == merge_ranks_.end()) return std::nullopt;
  return Merge{-static_cast<float>(rank->second), result};
}

std::vector<Tokenizer::Symbol> Tokenizer::merged(std::vector<Symbol> symbols) const {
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
    if (const auto merge = merge_of(symbols[left], symbols[symbols[left].next]))
      queue.push({*merge, left, pair_length(left)});
  };
  for (int i = 0; i < count; ++i) std::tie(symbols[i].previous, symbols[i].next) = std::pair(i - 1, i + 1);
  for (int i = 0; i < count; ++i) consider(i);
  while (!queue.empty()) {
    const Candidate best = queue.top();
    queue.pop();
    // One of the two has been merged with something else since.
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

void Tokenizer::encode_word(std::string_view word, Tokens& tokens) const {
  if (rules_ && rules_->prefers_whole_words && find(word) != kNoToken) {
    tokens.push_back(find(word));
    return;
  }
  std::vector<Symbol> symbols;
  for (const std::string_view character : characters(word)) {
    // A byte-level vocabulary that lacks a byte was trained on text that had it dropped.
    if (const Token token = find(character); token != kNoToken || !rules_) symbols.push_back({character, token});
  }
  for (const Symbol& symbol : merged(std::move(symbols))) {
    if (symbol.token != kNoToken) {
      tokens.push_back(symbol.token);
      continue;
    }
    Tokens bytes;
    for (const unsigned char byte : symbol.spelling) bytes.push_back(find(fmt::format("<0x{:02X}>", byte)));
    if (contains(bytes, kNoToken)) bytes = {vocabulary_.unknown};
    if (bytes[0] == kNoToken)
      throw UserError("the model has no token for '{}'", formats::escape_invalid_utf8(symbol.spelling));
    tokens.insert(tokens.end(), bytes.begin(), bytes.end());
  }
}

void Tokenizer::encode_plain(std::string text, bool is_first, Tokens& tokens) const {
  using enum Vocabulary::Prefix;
  if (text.empty()) return;
  const Vocabulary::Prefix prefix = vocabulary_.prefix;
  const bool is_spaced = text[0] == ' ' || (!rules_ && text.starts_with(kWordMark));
  if (prefix == each || (!is_spaced && (prefix == each_unless_spaced || (prefix == first_unless_spaced && is_first))))
    text.insert(0, " ");
  if (!rules_) {
    encode_word(replace_all(text, " ", kWordMark), tokens);
    return;
  }
  if (rules_->composes) text = composed(text);
  for (const std::string_view word : cutter_.cut(text)) {
    const std::string spelling = spell_bytes(word);
    for (const std::string_view part : later_cutter_.cut(spelling)) encode_word(part, tokens);
  }
}

Tokens Tokenizer::encode(std::string_view text, bool has_quoted_parts) const {
  formats::kTextBytes.check(text.size(), {});
  Tokens tokens;
  bool is_first = true;
  const auto add_plain = [&](std::string_view plain) {
    encode_plain(replace_all(plain, has_quoted_parts ? kQuoteMark : "", ""), is_first, tokens);
    is_first = false;
  };
  for (std::size_t at = 0; at < text.size();) {
    const Token special = special_at(text.substr(at));
    if (special == kNoToken) {
      ++at;
      continue;
    }
    add_plain(contains(vocabulary_.strip_before, special) ? strip_right(text.substr(0, at)) : text.substr(0, at));
    tokens.push_back(special);
    text.remove_prefix(std::exchange(at, 0) + vocabulary_.spellings[special].size());
    if (contains(vocabulary_.strip_after, special)) text = strip_left(text);
  }
  add_plain(text);
  return tokens;
}

std::string Tokenizer::quote(std::string_view text) const {
  if (!formats::is_utf8(text))
    throw UserError("the message is not UTF-8: {}", formats::escape_invalid_utf8(text.substr(0, 80)));
  std::string quoted;
  for (const std::string_view character : characters(text)) {
    const Token special = special_at(text.substr(character.data() - text.data()));
    quoted.append(character).append(special != kNoToken && is_control(special) ? kQuoteMark : "");
  }
  return quoted;
}

Tokens Tokenizer::with_begin(Tokens tokens) const {
  if (vocabulary_.adds_begin && (tokens.empty() || tokens[0] != vocabulary_.begin))
    tokens.insert(tokens.begin(), vocabulary_.begin);
  return tokens;
}

std::string Tokenizer::piece(Token token) const {
  if (token < 0 || token >= vocabulary_.size())
    throw UserError("there is no token {}; expected 0 to {}", token, vocabulary_.size() - 1);
  const std::string& spelling = vocabulary_.spellings[token];
  const TokenKind kind = vocabulary_.kinds[token];
  if (kind == TokenKind::unused) return {};
  if (rules_) return is_special(kind) ? spelling : unspell_bytes(spelling);
  if (is_control(token)) return spelling;
  unsigned char byte = 0;
  if (kind == TokenKind::byte && spelling.size() == 6 &&
      std::from_chars(&spelling[3], &spelling[5], byte, 16).ec == std::errc()) {
    return {static_cast<char>(byte)};
  }
  return replace_all(spelling, kWordMark, " ");
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  using enum Vocabulary::Prefix;
  std::string text;
  bool has_prefix = vocabulary_.prefix != none;
  for (const Token token : tokens) {
    const std::string bytes = piece(token);
    text += bytes.substr(has_prefix && bytes.starts_with(' ') ? 1 : 0);
    has_prefix = is_special(vocabulary_.kinds[token]) &&
                 (vocabulary_.prefix == each || vocabulary_.prefix == each_unless_spaced ||
                  (has_prefix && token == vocabulary_.begin));
  }
  return text;
}

bool Tokenizer::is_control(Token token) const {
  return vocabulary_.kinds[token] == TokenKind::control || vocabulary_.kinds[token] == TokenKind::unknown;
}

bool Tokenizer::ends_reply(Token token) const {
  return token == vocabulary_.end || contains(vocabulary_.other_ends, token);
}

}  // namespace planish::text
