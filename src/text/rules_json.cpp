// Reads Rules from the components of a tokenizer.json.
#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/known_models.h"
#include "io/tensors/json_fields.h"
#include "io/tensors/json_text.h"
#include "text/rules.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

using Steps = std::vector<RuleStep>;

bool is_one_character(std::string_view text) { return !text.empty() && character_length(text) == text.size(); }

std::string read_character(io::JsonFields& step, const std::string& key) {
  std::string text = step.string(key);
  if (!is_one_character(text)) step.refuse(key, "one character");
  return text;
}

std::string read_insertion(io::JsonFields& step, const std::string& key) {
  constexpr std::size_t kLongest = 16;
  std::string text = step.string(key);
  if (text.size() > kLongest) step.refuse(key, fmt::format("at most {} bytes", kLongest));
  return text;
}

Pattern read_pattern(io::JsonFields& step) {
  io::JsonFields pattern = step.object("pattern");
  const bool is_regex = pattern.find("String") == nullptr;
  const std::string spelling = pattern.string(is_regex ? "Regex" : "String");
  pattern.finish();
  if (spelling.empty()) step.refuse("pattern", "one that is not empty");
  if (!is_regex) return Pattern::literal(spelling);
  try {
    return Pattern::untrusted_regex(spelling);
  } catch (const UserError& error) {
    pattern.refuse("Regex", fmt::format("an expression that Planish can follow, but it has {}", error.what()));
  }
}

Delimiter read_delimiter(io::JsonFields& step, std::optional<std::string> otherwise = {}) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
  const auto* const found = std::ranges::find(kNames, step.string("behavior", std::move(otherwise)));
  if (found == kNames.end())
    step.refuse("behavior", "Isolated, Removed, MergedWithPrevious, MergedWithNext or Contiguous");
  return static_cast<Delimiter>(found - kNames.begin());
}

/// The fields of a Metaspace, which is a pre-tokenizer and a decoder.
struct Metaspace {
  explicit Metaspace(io::JsonFields& step)
      : mark(read_character(step, "replacement")), splits(step.flag("split", true)) {
    const bool adds_prefix = step.flag("add_prefix_space", true);
    scheme = step.string("prepend_scheme", adds_prefix ? "always" : "never");
    if (scheme != "never" && !adds_prefix) step.refuse("prepend_scheme", "never, as add_prefix_space is false");
    if (scheme != "always" && scheme != "first" && scheme != "never")
      step.refuse("prepend_scheme", "always, first or never");
    step.ignore({"str_rep"});
  }

  std::string mark;
  bool splits;
  std::string scheme;
};

RuleStep replacing(std::string_view expression, std::string with) {
  return {RuleStep::Kind::replace, std::move(with), Pattern::regex(expression)};
}

void read_bert_normalizer(io::JsonFields& step, Steps& steps) {
  using enum RuleStep::Kind;
  if (step.flag("clean_text"))
    steps.insert(steps.end(), {replacing(R"([\p{Cc}\p{Cf}\p{Co}\ufffd&&[^\t\n\r]])", ""), replacing(R"(\s)", " ")});
  if (step.flag("handle_chinese_chars")) {
    steps.push_back({surround, " ",
                     Pattern::regex(R"([\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f})"
                                    R"(\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}])")});
  }
  const bool lowers = step.flag("lowercase");
  if (step.flag("strip_accents", lowers)) steps.insert(steps.end(), {{nfd}, replacing(R"(\p{Mn})", "")});
  if (lowers) steps.push_back({lowercase});
}

void read_normalizer(io::JsonFields& step, Steps& steps) {
  using enum RuleStep::Kind;
  static const std::map<std::string, RuleStep::Kind> kForms{
      {"NFC", nfc}, {"NFD", nfd}, {"NFKC", nfkc}, {"NFKD", nfkd}, {"Lowercase", lowercase}};
  if (const std::string type = step.string("type"); kForms.contains(type)) {
    steps.push_back({kForms.at(type)});
  } else if (type == "Prepend") {
    steps.push_back({prepend, read_insertion(step, "prepend")});
  } else if (type == "Replace") {
    steps.push_back({replace, read_insertion(step, "content"), read_pattern(step)});
  } else if (type == "Strip") {
    if (step.flag("strip_left")) steps.push_back({strip_left});
    if (step.flag("strip_right")) steps.push_back({strip_right});
  } else if (type == "StripAccents") {
    steps.push_back(replacing(R"(\p{M})", ""));
  } else if (type == "Nmt") {
    steps.push_back(replacing(R"([\x01-\x08\x0b\x0e-\x1f\x7f\u008f\u009f])", ""));
    steps.push_back(replacing(R"([\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd])", " "));
  } else if (type == "BertNormalizer") {
    read_bert_normalizer(step, steps);
  } else if (type == "Precompiled") {
    std::optional<CharacterMap> map = CharacterMap::from_base64(step.string("precompiled_charsmap"));
    if (!map) step.refuse("precompiled_charsmap", "SentencePiece's table, in base 64");
    steps.push_back({.kind = map_characters, .characters = std::move(*map)});
  } else {
    step.refuse_unknown("normaliser");
  }
}

/// True if the normaliser and pre-tokenizers so far leave the first word first. The tokenizers package finds that word
/// by its offset in the original text, and we by its order, which differ if a step drops or splits off the first
/// character.
bool keeps_first_word(const Rules& rules) {
  using enum RuleStep::Kind;
  const auto may_drop = [](const RuleStep& step) {
    return step.kind == strip_left || step.kind == map_characters ||
           (step.kind == replace && (step.text.empty() || !is_one_character(step.pattern.spelling())));
  };
  const auto only_splits = [](const RuleStep& step) { return step.kind == split; };
  if (rules.pretokenizer.empty()) return std::ranges::none_of(rules.normalizer, may_drop);
  return rules.normalizer.empty() && std::ranges::all_of(rules.pretokenizer, only_splits);
}

void read_pretokenizer(io::JsonFields& step, Rules& rules) {
  using enum RuleStep::Kind;
  Steps& steps = rules.pretokenizer;
  const auto split_at = [&](Pattern pattern, Delimiter delimiter = Delimiter::isolated, bool invert = false) {
    steps.push_back({split, "", std::move(pattern), delimiter, invert});
  };
  if (const std::string type = step.string("type"); type == "ByteLevel") {
    if (rules.is_byte_level()) step.refuse("type", "only one of them");
    if (step.flag("add_prefix_space")) steps.push_back({prefix, " "});
    if (step.flag("use_regex", true)) split_at(Pattern::regex(io::kByteLevelWords));
    steps.push_back({spell_bytes});
    step.ignore({"trim_offsets"});
  } else if (type == "Metaspace") {
    const Metaspace spaces(step);
    if (spaces.scheme == "first" && !keeps_first_word(rules))
      step.refuse("prepend_scheme", "always or never, as an earlier step changes the start of the text");
    steps.push_back({replace, spaces.mark, Pattern::literal(" ")});
    if (spaces.scheme != "never") steps.push_back({spaces.scheme == "first" ? prefix_first : prefix, spaces.mark});
    if (spaces.splits) split_at(Pattern::literal(spaces.mark), Delimiter::merged_with_next);
  } else if (type == "Digits") {
    split_at(Pattern::regex(step.flag("individual_digits") ? io::kOneDigit : io::kDigitRun));
  } else if (type == "Punctuation") {
    const Delimiter delimiter = read_delimiter(step, "Isolated");
    const bool takes_runs = delimiter == Delimiter::contiguous;
    split_at(Pattern::regex(takes_runs ? io::kPunctuationRun : io::kOnePunctuationMark),
             takes_runs ? Delimiter::isolated : delimiter);
  } else if (type == "Whitespace") {
    split_at(Pattern::regex(R"([\w\p{Join_Control}]+|[^\w\p{Join_Control}\s]+)"), Delimiter::removed, true);
  } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
    split_at(Pattern::regex(R"(\s+)"), Delimiter::removed);
    if (type == "BertPreTokenizer") split_at(Pattern::regex(io::kOnePunctuationMark));
  } else if (type == "CharDelimiterSplit") {
    split_at(Pattern::literal(read_character(step, "delimiter")), Delimiter::removed);
  } else if (type == "FixedLength") {
    constexpr std::int64_t kLongest = 65535;
    const std::int64_t length = step.find("length") ? step.count("length", 1, kLongest) : 5;
    split_at(Pattern::regex(fmt::format("(?m:.{{1,{}}})", length)));
  } else if (type == "Split") {
    const Delimiter delimiter = read_delimiter(step);
    const bool invert = step.flag("invert", false);
    split_at(read_pattern(step), delimiter, invert);
  } else {
    step.refuse_unknown("pre-tokenizer");
  }
}

/// A reply is shown a token at a time, so a step is refused if it needs to see several tokens at once.
void read_decoder(io::JsonFields& step, Steps& steps) {
  using enum RuleStep::Kind;
  const auto has = [&](RuleStep::Kind kind) { return std::ranges::count(steps, kind, &RuleStep::kind) > 0; };
  const auto require = [&](bool holds) {
    if (!holds) step.refuse("type", "it before the steps that join tokens: ByteFallback, ByteLevel and Fuse");
  };
  const bool is_joined = has(fuse) || has(parse_byte);
  if (const std::string type = step.string("type"); type == "ByteLevel") {
    require(!is_joined);
    steps.insert(steps.end(), {{unspell_bytes}, {fuse}});
    step.ignore({"add_prefix_space", "trim_offsets", "use_regex"});
  } else if (type == "ByteFallback") {
    require(!is_joined);
    steps.push_back({parse_byte});
  } else if (type == "Fuse") {
    steps.push_back({fuse});
  } else if (type == "Replace") {
    steps.push_back({replace, read_insertion(step, "content"), read_pattern(step)});
    require(!is_joined || is_one_character(steps.back().pattern.spelling()));
  } else if (type == "Metaspace") {
    const Metaspace spaces(step);
    require(!has(fuse) || spaces.scheme == "never");
    if (spaces.scheme != "never") steps.push_back({erase_in_first, spaces.mark});
    steps.push_back({replace, " ", Pattern::literal(spaces.mark)});
  } else if (type == "Strip") {
    steps.push_back({.kind = strip_start, .text = read_character(step, "content"), .count = step.integer("start")});
    require(has(fuse) || !has(parse_byte));
    if (step.integer("stop") != 0) step.refuse("stop", "0, as a reply is shown before its end is known");
  } else {
    step.refuse_unknown("decoder");
  }
}

void read_model_options(io::JsonFields model, Rules& rules) {
  if (model.string("type", "BPE") != "BPE") model.refuse("type", "BPE, the only kind of tokenizer that is built");
  if (model.number("dropout", 0) != 0) model.refuse("dropout", "null, as dropout makes tokens random");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.string(affix, "").empty()) model.refuse(affix, "none");
  }
  if (model.find("unk_token")) rules.unknown = model.string("unk_token");
  rules.fuses_unknown = model.flag("fuse_unk", false);
  rules.falls_back_on_bytes = model.flag("byte_fallback", false);
  rules.ignores_merges = model.flag("ignore_merges", false);
  model.ignore({"vocab", "merges"});  // The Vocabulary holds both.
  model.finish();
}

}  // namespace

Rules Rules::read(io::JsonFields& tokenizer) {
  Rules rules;
  read_model_options(tokenizer.object("model"), rules);
  for (io::JsonFields& step : tokenizer.steps("normalizer", "normalizers")) {
    read_normalizer(step, rules.normalizer);
    step.finish();
  }
  for (io::JsonFields& step : tokenizer.steps("pre_tokenizer", "pretokenizers")) {
    read_pretokenizer(step, rules);
    step.finish();
  }
  if (tokenizer.find("decoder")) rules.decoder.emplace();
  for (io::JsonFields& step : tokenizer.steps("decoder", "decoders")) {
    read_decoder(step, *rules.decoder);
    step.finish();
  }
  return rules;
}

Rules Rules::parse(std::string_view json, const std::string& source) {
  const nlohmann::json parsed = io::parse_json_object(json, {source});
  io::JsonFields tokenizer(parsed, source, "tokenizer.planish.rules");
  Rules rules = read(tokenizer);
  tokenizer.finish();
  return rules;
}

}  // namespace planish::text
