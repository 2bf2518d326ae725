#include "text/pretokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

// The patterns are part of each model, and are spelt as in its tokenizer.json so that they can be recognised there.
constexpr std::string_view kGpt2 = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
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
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^~|`]+)";

}  // namespace

std::span<const Pretokenizer> known_pretokenizers() {
  static const std::vector<Pretokenizer> kKnown{
      {.names = {"gpt-2", "phi-2"}, .patterns = {kGpt2}},
      {.names = {"olmo", "mpt"}, .patterns = {kGpt2}, .composes = true},
      {.names = {"smollm", "starcoder", "refact"}, .patterns = {R"(\p{N})", kGpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3},
       .prefers_whole_words = true,
       .adds_begin = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {kLlama3}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .composes = true},
      {.names = {"tekken"}, .patterns = {kTekken}, .prefers_whole_words = true, .adds_begin = true},
      {.names = {"gpt-4o"}, .patterns = {kGpt4o}},
      {.names = {"falcon"}, .patterns = {kPunctuation, kGpt2}, .later_patterns = {R"(\p{N}+)", "[0-9][0-9][0-9]"}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {R"( ?[^(\s|.,!?…。，、।۔،)]+)"}},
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
      {"gpt2", "gpt-2"},  {"gptj", "gpt-2"},    {"gptneox", "olmo"}, {"mpt", "mpt"},
      {"bloom", "bloom"}, {"falcon", "falcon"}, {"qwen2", "qwen2"},  {"qwen3", "qwen2"}};
  if (kUsual.contains(architecture)) return kUsual.at(architecture);
  throw UserError("{}: the file names no pre-tokenizer, and {} models use several; convert the original again", source,
                  architecture);
}

struct WordCutter::Pattern {
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code;

  void cut(std::string_view text, pcre2_match_data* match, std::vector<std::string_view>& words) const {
    for (std::size_t done = 0; done < text.size();) {
      const int status = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                     PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, match, nullptr);
      if (status < 0 && status != PCRE2_ERROR_NOMATCH)
        throw UserError("the text cannot be cut into words at byte {}; try shorter runs of one character", done);
      const std::size_t start = status < 0 ? text.size() : pcre2_get_ovector_pointer(match)[0];
      const std::size_t end = status < 0 ? text.size() : pcre2_get_ovector_pointer(match)[1];
      if (start > done) words.push_back(text.substr(done, start - done));
      if (end > start) words.push_back(text.substr(start, end - start));
      done = end;
    }
  }
};

WordCutter::WordCutter(std::span<const std::string_view> patterns) {
  for (const std::string_view pattern : patterns) {
    int error = 0;
    PCRE2_SIZE where = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                     PCRE2_UTF | PCRE2_UCP, &error, &where, nullptr);
    PLANISH_CHECK(code != nullptr);
    patterns_.push_back(std::make_shared<const Pattern>(Pattern{{code, pcre2_code_free}}));
  }
}

std::vector<std::string_view> WordCutter::cut(std::string_view text) const {
  if (patterns_.empty()) return {text};
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  std::vector<std::string_view> words = valid_runs(text);
  for (const auto& pattern : patterns_) {
    std::vector<std::string_view> finer;
    for (const std::string_view word : words) {
      if (character_length(word) == 0) {
        finer.push_back(word);
      } else {
        pattern->cut(word, match.get(), finer);
      }
    }
    words = std::move(finer);
  }
  return words;
}

}  // namespace planish::text
