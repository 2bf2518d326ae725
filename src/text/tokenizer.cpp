#include "text/tokenizer.h"

#include <set>

#include <algorithm>

#include "base/error.h"
#include "io/read_limits.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

bool is_special(TokenKind kind) {
  return kind == TokenKind::control || kind == TokenKind::user_defined || kind == TokenKind::unknown;
}

std::vector<bool> membership(const Tokens& members, Token size) {
  std::vector<bool> is_member(size);
  for (const Token token : members) is_member[token] = true;
  return is_member;
}

/// The stretches of a template from an opening bracket to a closing one, or to the end of a string. Those that a
/// control token starts with are left out.
std::vector<AddedTokens::Entry> tags_in(std::string_view source, const std::vector<AddedTokens::Entry>& controls) {
  constexpr std::size_t kLongestTag = 64;
  constexpr std::size_t kMostTags = 1024;
  std::set<std::string_view> tags;
  for (std::size_t at = 0; tags.size() < kMostTags && (at = source.find_first_of("<[", at)) != std::string::npos;
       ++at) {
    const std::string_view rest = source.substr(at, kLongestTag);
    const std::size_t end = rest.find_first_of(">]'\"\\", 1);
    if (end != std::string::npos && end > 1)
      tags.insert(rest.substr(0, rest[end] == '>' || rest[end] == ']' ? end + 1 : end));
  }
  std::vector<AddedTokens::Entry> entries;
  for (const std::string_view tag : tags) {
    if (std::ranges::none_of(controls, [&](const auto& control) { return control.spelling.starts_with(tag); }))
      entries.push_back({std::string(tag), kNoToken});
  }
  return entries;
}

}  // namespace

Tokenizer::Tokenizer(Vocabulary vocabulary, const std::string& source)
    : vocabulary_(std::move(vocabulary)),
      rules_(Rules::of(vocabulary_, source)),
      bpe_(vocabulary_, rules_),
      is_normalized_(membership(vocabulary_.normalized, vocabulary_.size())) {
  const std::vector<bool> strips_before = membership(vocabulary_.strip_before, vocabulary_.size());
  const std::vector<bool> strips_after = membership(vocabulary_.strip_after, vocabulary_.size());
  const std::vector<bool> is_whole_word = membership(vocabulary_.whole_words, vocabulary_.size());
  std::vector<AddedTokens::Entry> verbatim;
  std::vector<AddedTokens::Entry> normalized;
  std::vector<AddedTokens::Entry> controls;
  for (Token token = 0; token < vocabulary_.size(); ++token) {
    if (!is_special(vocabulary_.kinds[token])) continue;
    if (is_normalized_[token] && spelling_of(token).empty()) {
      throw io::bad_file(io::Cause::malformed, {source},
                         "the normalizer leaves nothing of the added token '{}'; set its `normalized` to false",
                         vocabulary_.spellings[token]);
    }
    (is_normalized_[token] ? normalized : verbatim)
        .push_back({spelling_of(token), token, strips_before[token], strips_after[token], is_whole_word[token]});
    if (is_control(token)) controls.push_back({vocabulary_.spellings[token], token});
  }
  verbatim_.assign(std::move(verbatim));
  normalized_.assign(std::move(normalized));
  for (const AddedTokens::Entry& control : controls) {
    const auto first = static_cast<unsigned char>(control.spelling[0]);
    if (control.spelling.size() > 1 && (first == '<' || first == '[')) opens_controls_[first] = true;
  }
  template_tags_.assign(tags_in(vocabulary_.chat_template, controls));
  controls_.assign(std::move(controls));
}

std::string Tokenizer::spelling_of(Token token) const {
  if (token < 0 || token >= vocabulary_.size())
    throw UserError("there is no token {}; expected 0 to {}", token, vocabulary_.size() - 1);
  const std::string& spelling = vocabulary_.spellings[token];
  // SentencePiece's own pieces are normalised already.
  return is_normalized_[token] && !vocabulary_.rules.empty() ? rules_.normalize(spelling) : spelling;
}

Tokens Tokenizer::encode(std::string_view text, bool has_quoted_parts) const {
  io::kTextBytes.check(text.size(), {});
  const SearchReserve reserve;
  Tokens tokens;
  const std::function<void(Token)> add_token = [&](Token token) { tokens.push_back(token); };
  const std::function<void(std::string_view)> add_word = [&](std::string_view word) {
    bpe_.encode(word, !has_quoted_parts, tokens);
  };
  const auto add_stretch = [&](std::string_view stretch) {
    const std::string normal = rules_.normalize(stretch);
    const auto add_plain = [&](std::string_view plain) {
      const bool is_first = stretch.data() == text.data() && plain.data() == normal.data();
      rules_.cut(replace_all(plain, has_quoted_parts ? kQuoteMark : "", ""), is_first, add_word);
    };
    normalized_.split(normal, add_plain, add_token);
  };
  verbatim_.split(text, add_stretch, add_token);
  return tokens;
}

/// A template may join, cut or recase a message's text, so any bracket with which control tokens start could become
/// one. A bracket is safe if it opens another added token or a tag that the template looks for, or if NFC merges it.
bool Tokenizer::may_open_control(std::string_view text) const {
  if (controls_.at_start_of(text)) return true;
  return opens_controls_[static_cast<unsigned char>(text[0])] && !verbatim_.at_start_of(text) &&
         !normalized_.at_start_of(text) && !template_tags_.at_start_of(text) && !text.substr(1).starts_with("\u0338");
}

std::string Tokenizer::quote(std::string_view text) const {
  if (!io::is_utf8(text)) throw UserError("the message is not UTF-8: {}", io::escape_invalid_utf8(text.substr(0, 80)));
  std::string quoted;
  for (const std::string_view character : characters(text)) {
    quoted.append(character).append(may_open_control(text.substr(character.data() - text.data())) ? kQuoteMark : "");
  }
  const SearchReserve reserve;
  // Normalising may turn other characters into a control token's spelling, as NFKC does with full-width ones.
  normalized_.split(
      rules_.normalize(quoted), [](std::string_view) {},
      [&](Token token) {
        if (is_control(token) && character_length(vocabulary_.spellings[token]) < vocabulary_.spellings[token].size()) {
          throw UserError("the tokenizer's normaliser turns part of the message into the control token '{}'; reword it",
                          vocabulary_.spellings[token]);
        }
      });
  return quoted;
}

Tokens Tokenizer::with_begin(Tokens tokens) const {
  Tokens opening = vocabulary_.opening;
  if (vocabulary_.adds_begin) opening.insert(opening.begin(), vocabulary_.begin);
  if (!opening.empty() && (tokens.empty() || tokens[0] != opening[0]))
    tokens.insert(tokens.begin(), opening.begin(), opening.end());
  return tokens;
}

Tokens Tokenizer::encode_prompt(std::string_view text) const {
  Tokens tokens = with_begin(encode(text));
  tokens.insert(tokens.end(), vocabulary_.closing.begin(), vocabulary_.closing.end());
  return tokens;
}

std::string Tokenizer::decoder_input(Token token) const {
  std::string spelling = spelling_of(token);
  // An added token such as "é" is plain text. Read as byte-level spelling, it would give bytes that are not UTF-8.
  const bool is_plain =
      vocabulary_.is_byte_level && is_special(vocabulary_.kinds[token]) && !io::is_utf8(unspell_bytes(spelling));
  return is_plain && std::ranges::count(*rules_.decoder, RuleStep::Kind::unspell_bytes, &RuleStep::kind) > 0
             ? spell_bytes(spelling)
             : spelling;
}

std::string Tokenizer::piece(Token token) const {
  std::string spelling = spelling_of(token);
  const TokenKind kind = vocabulary_.kinds[token];
  if (kind == TokenKind::unused) return {};
  if (rules_.decoder) return rules_.decode({decoder_input(token)}, false);
  if (vocabulary_.is_byte_level) return is_special(kind) ? spelling : unspell_bytes(spelling);
  if (is_control(token) && !is_normalized_[token]) return spelling;
  if (const std::optional<char> byte = spelt_byte(spelling); byte && kind == TokenKind::byte) return {*byte};
  return replace_all(spelling, kWordMark, " ");
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  using enum Vocabulary::Prefix;
  if (rules_.decoder) {
    std::vector<std::string> spellings;
    for (const Token token : tokens) {
      std::string spelling = decoder_input(token);
      if (vocabulary_.kinds[token] != TokenKind::unused) spellings.push_back(std::move(spelling));
    }
    return rules_.decode(std::move(spellings), true);
  }
  std::string text;
  bool has_prefix = vocabulary_.prefix != none;
  for (const Token token : tokens) {
    const std::string bytes = piece(token);
    text += bytes.substr(has_prefix && bytes.starts_with(' ') ? 1 : 0);
    has_prefix = is_special(vocabulary_.kinds[token]) &&
                 ((vocabulary_.prefix == each && !is_normalized_[token]) || vocabulary_.prefix == each_unless_spaced ||
                  (has_prefix && token == vocabulary_.begin));
  }
  return text;
}

bool Tokenizer::ends_reply(Token token) const {
  return token == vocabulary_.end || std::ranges::count(vocabulary_.other_ends, token) > 0;
}

}  // namespace planish::text
