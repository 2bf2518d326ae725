#include "text/pretokenizer.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace planish::text {
namespace {

// The patterns are part of each model, and are spelt as in its tokenizer.json so that they can be recognised there.
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                                     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                                     R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kBloom = R"( ?[^(\s|.,!?…。，、।۔،)]+)";

}  // namespace

std::span<const Pretokenizer> known_pretokenizers() {
  static const std::vector<Pretokenizer> kKnown{
      {.names = {"gpt-2", "phi-2"}, .patterns = {kGpt2}},
      {.names = {"olmo", "mpt"}, .patterns = {kGpt2}, .composes = true},
      {.names = {"smollm", "starcoder", "refact"}, .patterns = {kDigit, kGpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3},
       .prefers_whole_words = true,
       .adds_begin = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {kLlama3}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .composes = true},
      {.names = {"tekken"}, .patterns = {kTekken}, .prefers_whole_words = true, .adds_begin = true},
      {.names = {"gpt-4o"}, .patterns = {kGpt4o}},
      {.names = {"falcon"}, .patterns = {kPunctuationMarks, kGpt2}, .later_patterns = {kDigits, "[0-9][0-9][0-9]"}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {kBloom}},
  };
  return kKnown;
}

const Pretokenizer& find_pretokenizer(std::string_view name, const std::string& source) {
  for (const Pretokenizer& known : known_pretokenizers()) {
    if (std::ranges::count(known.names, name) > 0) return known;
  }
  throw UserError("{}: unknown pre-tokenizer '{}'; the known ones are {}", source, name,
                  join(known_pretokenizers(), ", ", [](const Pretokenizer& known) { return join(known.names); }));
}

std::string usual_pretokenizer(std::string_view architecture, const std::string& source) {
  static const std::map<std::string_view, std::string> kUsual{
      {"gpt2", "gpt-2"},  {"gptj", "gpt-2"},    {"gptneox", "olmo"}, {"gpt_neox", "olmo"}, {"mpt", "mpt"},
      {"bloom", "bloom"}, {"falcon", "falcon"}, {"qwen2", "qwen2"},  {"qwen3", "qwen2"}};
  if (kUsual.contains(architecture)) return kUsual.at(architecture);
  throw UserError("{}: the file names no pre-tokenizer, and {} models use several; convert the original again", source,
                  architecture);
}

std::optional<std::string_view> recognise_expression(std::string_view expression) {
  // To Oniguruma a class inside a class is their union, but to PCRE2 the first bracket closes both.
  if (expression == R"( ?[^(\s|[.,!?…。，、।۔،])]+)") return kBloom;
  for (const Pretokenizer& known : known_pretokenizers()) {
    for (const auto* patterns : {&known.patterns, &known.later_patterns}) {
      if (const auto found = std::ranges::find(*patterns, expression); found != patterns->end()) return *found;
    }
  }
  return expression == kSpaces ? std::optional(kSpaces) : std::nullopt;
}

}  // namespace planish::text
