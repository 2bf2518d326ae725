#include "text/rules.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "io/error.h"
#include "io/read_limits.h"
#include "text/letter_case.h"
#include "text/pretokenizer.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

/// Limits how much normalising may lengthen a text, since a chain of such steps could fill any memory. NFKD, the worst
/// of the real steps, stays within the limit.
void check_growth(std::size_t size, std::size_t original) {
  if (size > 16 * original + 256)
    throw UserError("the tokenizer's rules make {} bytes of {}; its file may be damaged", size, original);
}

/// Applies a step that rewrites the text without splitting it.
std::string rewritten(const RuleStep& step, std::string_view text, bool is_first) {
  using enum RuleStep::Kind;
  switch (step.kind) {
    case nfc: return normal_form(text, true, false);
    case nfd: return normal_form(text, false, false);
    case nfkc: return normal_form(text, true, true);
    case nfkd: return normal_form(text, false, true);
    case lowercase: {
      // The tokenizers package lowers each character alone, so a final sigma is not special.
      std::string result;
      for (const std::string_view character : characters(text)) result += in_case(LetterCase::lower, character);
      return result;
    }
    case map_characters: return step.characters.apply(text);
    case surround: {
      std::string result;
      for (const std::string_view part : step.pattern.split(text, Delimiter::isolated, false))
        result += step.pattern.occurs_in(part) ? fmt::format("{0}{1}{0}", step.text, part) : part;
      return result;
    }
    case strip_left: return std::string(text::strip_left(text));
    case strip_right: return std::string(text::strip_right(text));
    case prepend: return text.empty() ? std::string() : std::string(step.text).append(text);
    case prefix:
    case prefix_first: {
      const bool is_due = (step.kind == prefix || is_first) && !text.starts_with(step.text);
      return std::string(is_due ? step.text : "").append(text);
    }
    case replace: return step.pattern.replace(text, step.text);
    case spell_bytes: return text::spell_bytes(text);
    case unspell_bytes: return text::unspell_bytes(text);
    case parse_byte: return spelt_byte(text) ? std::string(1, *spelt_byte(text)) : std::string(text);
    case erase_in_first: return replace_all(text, is_first ? step.text : "", "");
    case strip_start:
      for (std::int64_t i = 0; i < step.count && text.starts_with(step.text); ++i) text.remove_prefix(step.text.size());
      return std::string(text);
    case split:
    case fuse: break;
  }
  throw InternalError("step {} does not turn one text into one", static_cast<int>(step.kind));
}

void cut_by(std::span<const RuleStep> steps, std::string_view text, bool is_first,
            const std::function<void(std::string_view)>& use) {
  if (text.empty()) return;
  if (steps.empty()) {
    use(text);
  } else if (const RuleStep& step = steps[0]; step.kind == RuleStep::Kind::split) {
    for (const std::string_view word : step.pattern.split(text, step.delimiter, step.invert))
      cut_by(steps.subspan(1), word, is_first && word.data() == text.data(), use);
  } else {
    cut_by(steps.subspan(1), rewritten(step, text, is_first), is_first, use);
  }
}

Rules sentencepiece_rules(const Vocabulary& vocabulary) {
  using enum RuleStep::Kind;
  using enum Vocabulary::Prefix;
  const std::string mark(kWordMark);
  Rules rules{.falls_back_on_bytes = true, .fuses_unknown = true};
  if (vocabulary.unknown != kNoToken) rules.unknown = vocabulary.spellings[vocabulary.unknown];
  if (vocabulary.collapses_spaces)
    rules.normalizer = {{replace, " ", Pattern::regex(" {2,}")}, {replace, "", Pattern::regex(R"(\A | \z)")}};
  if (vocabulary.prefix == each) rules.normalizer.push_back({prepend, mark});
  rules.normalizer.push_back({replace, mark, Pattern::literal(" ")});
  if (vocabulary.prefix == each_unless_spaced) rules.pretokenizer.push_back({prefix, mark});
  if (vocabulary.prefix == first_unless_spaced) rules.pretokenizer.push_back({prefix_first, mark});
  return rules;
}

Rules named_rules(const io::Pretokenizer& known, Vocabulary::Prefix spacing) {
  using enum RuleStep::Kind;
  const std::string mark(kWordMark);
  Rules rules{.ignores_merges = known.prefers_whole_words,
              .takes_lines_whole = known.names[0] == io::kRankedPiecesModel,
              .falls_back_on_bytes = !known.is_byte_level};
  if (known.composes) rules.normalizer.push_back({nfc});
  if (!known.is_byte_level) rules.normalizer.push_back({replace, mark, Pattern::literal(" ")});
  if (spacing != Vocabulary::Prefix::none)
    rules.pretokenizer.push_back(known.is_byte_level ? RuleStep{prefix, " "} : RuleStep{prefix_first, mark});
  const auto split_at = [&](std::span<const std::string> patterns) {
    for (const std::string& pattern : patterns)
      rules.pretokenizer.push_back({.kind = split, .pattern = Pattern::regex(pattern)});
  };
  split_at(known.patterns);
  if (known.is_byte_level) rules.pretokenizer.push_back({spell_bytes});
  split_at(known.later_patterns);
  return rules;
}

/// Leaves out the space before a text, which GGUF has a key of its own for.
std::vector<std::string> words_of(std::vector<RuleStep> steps, std::string_view text) {
  std::erase_if(steps, [](const RuleStep& step) { return step.kind == RuleStep::Kind::prefix; });
  std::vector<std::string> words;
  cut_by(steps, text, false, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

/// True if llama.cpp follows `rules` when it is given the name of `known`. It never applies NFC, whatever the name.
bool is_name_of(const io::Pretokenizer& known, const Rules& rules) {
  if (!known.is_byte_level ||
      (known.prefers_whole_words != rules.ignores_merges && !(rules.ignores_merges && known.stands_for_whole_words)) ||
      !std::ranges::all_of(rules.normalizer, [](const RuleStep& step) { return step.kind == RuleStep::Kind::nfc; }))
    return false;
  const Rules named = named_rules(known, Vocabulary::Prefix::none);
  return std::ranges::all_of(probe_texts(), [&](const std::string& text) {
    return words_of(named.pretokenizer, text) == words_of(rules.pretokenizer, text);
  });
}

/// A file that names no pre-tokenizer gets llama.cpp's default, which is wrong for most newer models. That shows in
/// their tokens, many of which the default would cut apart.
void check_default_fits(const Rules& rules, const Vocabulary& vocabulary, const std::string& source) {
  constexpr Token kSamples = 2000;
  constexpr int kWholePerCut = 25;
  int tried = 0;
  int cut_apart = 0;
  for (Token token = 0; token < vocabulary.size(); token += 1 + vocabulary.size() / kSamples) {
    const std::string text = unspell_bytes(vocabulary.spellings[token]);
    if (vocabulary.kinds[token] != TokenKind::normal || !io::is_utf8(text)) continue;
    ++tried;
    cut_apart += words_of(rules.pretokenizer, text).size() > 1 ? 1 : 0;
  }
  if (cut_apart * kWholePerCut <= tried) return;
  throw io::bad_file(io::Cause::unsupported, {source},
                     "the file names no pre-tokenizer, and llama.cpp's default would cut {}% of its tokens apart; "
                     "convert the original again",
                     100 * cut_apart / tried);
}

bool has_step(const std::vector<RuleStep>& steps, RuleStep::Kind kind) {
  return std::ranges::find(steps, kind, &RuleStep::kind) != steps.end();
}

}  // namespace

std::optional<char> spelt_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

Rules Rules::of(const Vocabulary& vocabulary, const std::string& source) {
  if (!vocabulary.rules.empty()) {
    Rules own = parse(vocabulary.rules, source);
    const std::string& name = vocabulary.pretokenizer;
    if (!vocabulary.is_byte_level || name == kUnnamedPretokenizer) return own;
    const io::Pretokenizer& known = find_pretokenizer(name, source);
    const SearchReserve reserve;
    if (is_name_of(known, own)) return own;
    // The name has been edited since the file was converted, as people do to mend a model.
    Rules named = named_rules(known, vocabulary.prefix);
    named.decoder = std::move(own.decoder);
    return named;
  }
  Rules rules = vocabulary.names_its_rules()
                    ? named_rules(find_pretokenizer(vocabulary.pretokenizer, source), vocabulary.prefix)
                    : sentencepiece_rules(vocabulary);
  if (vocabulary.pretokenizer == io::kDefaultPretokenizer) check_default_fits(rules, vocabulary, source);
  if (vocabulary.composes && !has_step(rules.normalizer, RuleStep::Kind::nfc))
    rules.normalizer.insert(rules.normalizer.begin(), {RuleStep::Kind::nfc});
  return rules;
}

bool Rules::is_byte_level() const { return has_step(pretokenizer, RuleStep::Kind::spell_bytes); }

bool Rules::keeps_spaces() const {
  const auto removes_spaces = [](const RuleStep& step) {
    return step.kind == RuleStep::Kind::replace && step.pattern.spelling() == " " &&
           step.text.find(' ') == std::string::npos;
  };
  return !is_byte_level() && std::ranges::none_of(normalizer, removes_spaces) &&
         std::ranges::none_of(pretokenizer, removes_spaces);
}

std::optional<std::string_view> Rules::gguf_name() const {
  if (!is_byte_level()) return std::nullopt;
  const SearchReserve reserve;
  std::optional<std::string_view> name;
  for (const io::Pretokenizer& known : io::known_pretokenizers()) {
    const bool composes_alike = known.composes == !normalizer.empty();
    if ((name && !composes_alike) || !is_name_of(known, *this)) continue;
    name = known.names[0];
    if (composes_alike) break;
  }
  return name;
}

Vocabulary::Prefix Rules::prefix() const {
  using enum Vocabulary::Prefix;
  if (has_step(normalizer, RuleStep::Kind::prepend)) return each;
  if (has_step(pretokenizer, RuleStep::Kind::prefix)) return each_unless_spaced;
  return has_step(pretokenizer, RuleStep::Kind::prefix_first) ? first_unless_spaced : none;
}

std::string Rules::normalize(std::string_view text) const {
  std::string result(text);
  for (const RuleStep& step : normalizer) {
    result = rewritten(step, result, false);
    check_growth(result.size(), text.size());
  }
  return result;
}

void Rules::cut(std::string_view text, bool is_first, const std::function<void(std::string_view)>& use) const {
  cut_by(pretokenizer, text, is_first, use);
}

std::string Rules::decode(std::vector<std::string> spellings, bool is_start) const {
  const auto total = [&] {
    std::size_t size = 0;
    for (const std::string& part : spellings) size += part.size();
    return size;
  };
  const std::size_t original = total();
  bool is_fused = false;
  for (const RuleStep& step : *decoder) {
    if (step.kind == RuleStep::Kind::fuse) {
      spellings = {join(spellings, "")};
      is_fused = true;
    } else if (step.kind != RuleStep::Kind::strip_start || !is_fused || is_start) {
      for (std::string& part : spellings) part = rewritten(step, part, is_start && &part == spellings.data());
    }
    check_growth(total(), original);
  }
  return join(spellings, "");
}

}  // namespace planish::text
