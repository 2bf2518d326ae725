#include "text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/regex_dialect.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

using CompiledRegex = std::unique_ptr<pcre2_code, void (*)(pcre2_code*)>;

CompiledRegex compile_pcre2(const std::string& expression, std::uint32_t options, int& error) {
  PCRE2_SIZE where = 0;
  return {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(), PCRE2_UTF | options, &error,
                        &where, nullptr),
          pcre2_code_free};
}

std::int64_t& reserve_of_work() {
  thread_local std::int64_t work = 0;
  return work;
}

/// The work that the search of one text may still do. PCRE2's own limit starts afresh at each match, and does not see
/// the characters that a repeat runs over, so an untrusted pattern calls `charge` before each of its items.
struct SearchMeter {
  static constexpr std::int64_t kWorkPerByte = 1024;

  std::int64_t work;
  std::int64_t position = 0;

  static int charge(pcre2_callout_block* block, void* data) {
    SearchMeter& meter = *static_cast<SearchMeter*>(data);
    const auto position = static_cast<std::int64_t>(block->current_position);
    meter.work -= 1 + std::abs(position - std::exchange(meter.position, position));
    if (meter.work >= 0) return 0;
    reserve_of_work() += std::exchange(meter.work, 0);
    return reserve_of_work() >= 0 ? 0 : PCRE2_ERROR_CALLOUT;
  }
};

/// Finds the matches of one regular expression in the valid stretches of one text.
class RegexSearch {
 public:
  RegexSearch(const pcre2_code* code, std::size_t bytes)
      : code_(code), meter_{SearchMeter::kWorkPerByte * static_cast<std::int64_t>(bytes + 1)} {
    constexpr std::uint32_t kMostKibibytes = 256 << 10;
    if (!match_ || !context_) throw std::bad_alloc();
    pcre2_set_callout(context_.get(), SearchMeter::charge, &meter_);
    pcre2_set_heap_limit(context_.get(), kMostKibibytes);
  }

  /// The bounds of the first match at or after `from`, if any.
  std::optional<std::pair<std::size_t, std::size_t>> find(std::string_view run, std::size_t from) {
    const int status = pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(run.data()), run.size(), from,
                                   PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) {
      throw UserError(
          "the tokenizer's regular expression takes too much work on this text; try shorter runs of one character");
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    return std::pair(bounds[0], bounds[1]);
  }

 private:
  const pcre2_code* code_;
  SearchMeter meter_;
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_{pcre2_match_data_create(1, nullptr),
                                                                        pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_{pcre2_match_context_create(nullptr),
                                                                                pcre2_match_context_free};
};

}  // namespace

SearchReserve::SearchReserve() {
  constexpr std::int64_t kWork = 100'000'000;
  reserve_of_work() = kWork;
}

SearchReserve::~SearchReserve() { reserve_of_work() = 0; }

struct Pattern::Code {
  CompiledRegex compiled;
};

Pattern Pattern::literal(std::string_view text) {
  Pattern pattern;
  pattern.spelling_ = text;
  return pattern;
}

Pattern Pattern::compile(std::string_view expression, std::uint32_t options) {
  int error = 0;
  const auto is_valid = [&](const std::string& part) { return compile_pcre2(part, 0, error) != nullptr; };
  CompiledRegex compiled = compile_pcre2(to_pcre2(expression, is_valid), options, error);
  if (!compiled) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(error, message.data(), message.size());
    throw UserError("{}", reinterpret_cast<const char*>(message.data()));
  }
  Pattern pattern;
  pattern.code_ = std::make_shared<const Code>(Code{std::move(compiled)});
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) { return compile(expression, 0); }

Pattern Pattern::untrusted_regex(std::string_view expression) {
  constexpr std::size_t kLongest = 8192;
  if (expression.size() > kLongest) throw UserError("more than {} bytes", kLongest);
  return compile(expression, PCRE2_AUTO_CALLOUT);
}

std::vector<Pattern::Stretch> Pattern::stretches(std::string_view text) const {
  std::vector<Stretch> found;
  const auto cut = [&](std::string_view run, const auto& next_match) {
    std::size_t done = 0;
    bool has_matched = false;
    for (std::size_t from = 0; from <= run.size();) {
      const auto match = next_match(from);
      if (!match) break;
      const auto [start, end] = *match;
      // As in the tokenizers package, an empty match does not count where the last match ended.
      if (has_matched && end == done) {
        from += std::max<std::size_t>(character_length(run.substr(from)), 1);
        continue;
      }
      if (start > done) found.push_back({run.substr(done, start - done), false});
      found.push_back({run.substr(start, end - start), true});
      from = done = end;
      has_matched = true;
    }
    if (done < run.size()) found.push_back({run.substr(done), false});
  };
  if (!code_) {
    cut(text, [&](std::size_t from) {
      const std::size_t start = spelling_.empty() ? std::string_view::npos : text.find(spelling_, from);
      return start == std::string_view::npos ? std::nullopt : std::optional(std::pair(start, start + spelling_.size()));
    });
    return found;
  }
  RegexSearch search(code_->compiled.get(), text.size());
  for (const std::string_view run : valid_runs(text))
    cut(run, [&](std::size_t from) { return character_length(run) == 0 ? std::nullopt : search.find(run, from); });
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
