#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

#include "base/error.h"
#include "text/unicode.h"

namespace planish::text {

struct Pattern::Code {
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> compiled;
};

Pattern Pattern::literal(std::string_view text) {
  Pattern pattern;
  pattern.spelling_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  // PCRE2's \s also takes U+180E, which is no white space to Unicode or to the engines that models were trained with.
  const std::string exact =
      replace_all(replace_all(expression, R"(\s)", R"(\p{White_Space})"), R"(\S)", R"(\P{White_Space})");
  int error = 0;
  PCRE2_SIZE where = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(exact.data()), exact.size(), PCRE2_UTF | PCRE2_UCP,
                                   &error, &where, nullptr);
  PLANISH_CHECK(code != nullptr);
  Pattern pattern = literal(expression);
  pattern.code_ = std::make_shared<const Code>(Code{{code, pcre2_code_free}});
  return pattern;
}

std::vector<Pattern::Stretch> Pattern::stretches(std::string_view text) const {
  std::vector<Stretch> found;
  const auto cut = [&](std::string_view run, const auto& next_match) {
    for (std::size_t done = 0; done < run.size();) {
      const auto [start, end] = next_match(done);
      if (start > done) found.push_back({run.substr(done, start - done), false});
      if (end > start) found.push_back({run.substr(start, end - start), true});
      done = end;
    }
  };
  if (!code_) {
    cut(text, [&](std::size_t from) {
      const std::size_t start = spelling_.empty() ? text.size() : std::min(text.find(spelling_, from), text.size());
      return std::pair(start, std::min(start + spelling_.size(), text.size()));
    });
    return found;
  }
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  for (const std::string_view run : valid_runs(text)) {
    cut(run, [&](std::size_t from) {
      const int status = character_length(run) == 0
                             ? PCRE2_ERROR_NOMATCH
                             : pcre2_match(code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(run.data()), run.size(),
                                           from, PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) return std::pair(run.size(), run.size());
      if (status < 0)
        throw UserError("the text cannot be cut into words at byte {}; try shorter runs of one character", from);
      const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
      return std::pair(bounds[0], bounds[1]);
    });
  }
  return found;
}

std::vector<std::string_view> Pattern::split(std::string_view text, Delimiter delimiter, bool invert) const {
  using enum Delimiter;
  std::vector<std::string_view> words;
  bool was_match = false;
  for (const Stretch& stretch : stretches(text)) {
    const bool is_match = stretch.is_match != invert;
    const bool joins = (delimiter == contiguous && is_match == was_match) ||
                       (delimiter == merged_with_previous && is_match && !was_match) ||
                       (delimiter == merged_with_next && !is_match && was_match);
    if (joins && !words.empty()) {
      words.back() = {words.back().data(), words.back().size() + stretch.text.size()};
    } else if (delimiter != removed || !is_match) {
      words.push_back(stretch.text);
    }
    was_match = is_match;
  }
  return words;
}

std::string Pattern::replace(std::string_view text, std::string_view with) const {
  if (!code_) return replace_all(text, spelling_, with);
  std::string result;
  for (const Stretch& stretch : stretches(text)) result += stretch.is_match ? with : stretch.text;
  return result;
}

bool Pattern::occurs_in(std::string_view text) const {
  return std::ranges::any_of(stretches(text), &Stretch::is_match);
}

}  // namespace planish::text
