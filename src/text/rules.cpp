#include "text/rules.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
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
    rules.normalizer = {{replace, " ", Pattern::regex(kSpaces)}, {replace, "", Pattern::regex(R"(\A | \z)")}};
  if (vocabulary.prefix == each) rules.normalizer.push_back({prepend, mark});
  rules.normalizer.push_back({replace, mark, Pattern::literal(" ")});
  if (vocabulary.prefix == each_unless_spaced) rules.pretokenizer.push_back({prefix, mark});
  if (vocabulary.prefix == first_unless_spaced) rules.pretokenizer.push_back({prefix_first, mark});
  return rules;
}

Rules byte_level_rules(const io::Pretokenizer& known, Vocabulary::Prefix prefix) {
  Rules rules{.ignores_merges = known.prefers_whole_words};
  if (known.composes) rules.normalizer.push_back({RuleStep::Kind::nfc});
  if (prefix != Vocabulary::Prefix::none) rules.pretokenizer.push_back({RuleStep::Kind::prefix, " "});
  const auto split_at = [&](std::span<const std::string_view> patterns) {
    for (const std::string_view pattern : patterns)
      rules.pretokenizer.push_back({.kind = RuleStep::Kind::split, .pattern = Pattern::regex(pattern)});
  };
  split_at(known.patterns);
  rules.pretokenizer.push_back({RuleStep::Kind::spell_bytes});
  split_at(known.later_patterns);
  return rules;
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
    if (!vocabulary.is_byte_level || name == kUnnamedPretokenizer || own.gguf_name() == name) return own;
    // The name has been edited since the file was converted, as people do to mend a model.
    Rules named = byte_level_rules(find_pretokenizer(name, source), vocabulary.prefix);
    named.decoder = std::move(own.decoder);
    return named;
  }
  if (!vocabulary.is_byte_level) return sentencepiece_rules(vocabulary);
  return byte_level_rules(find_pretokenizer(vocabulary.pretokenizer, source), vocabulary.prefix);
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
  if (!std::ranges::all_of(normalizer, [](const RuleStep& step) { return step.kind == RuleStep::Kind::nfc; }))
    return std::nullopt;
  io::Pretokenizer wanted;
  std::vector<std::string_view>* patterns = &wanted.patterns;
  for (const RuleStep& step : pretokenizer) {
    if (step.kind == RuleStep::Kind::spell_bytes) patterns = &wanted.later_patterns;
    if (step.kind == RuleStep::Kind::replace) return std::nullopt;
    if (step.kind != RuleStep::Kind::split) continue;
    // Removing all but the matches equals isolating them, since the known expressions match all text.
    if (step.delimiter != (step.invert ? Delimiter::removed : Delimiter::isolated)) return std::nullopt;
    patterns->emplace_back(step.pattern.spelling());
  }
  std::optional<std::string_view> name;
  for (const io::Pretokenizer& known : io::known_pretokenizers()) {
    // llama.cpp never applies NFC, so to it a name that differs only in that is just as good.
    if (known.patterns == wanted.patterns && known.later_patterns == wanted.later_patterns &&
        known.prefers_whole_words == ignores_merges && (!name || known.composes == !normalizer.empty()))
      name = known.names[0];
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
