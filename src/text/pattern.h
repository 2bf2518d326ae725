#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

/// What becomes of the matches when text is split at a pattern, with the names of the tokenizers package.
enum class Delimiter : std::uint8_t { isolated, removed, merged_with_previous, merged_with_next, contiguous };

/// A string or a regular expression to look for. Safe from any thread.
class Pattern {
 public:
  /// Matches nothing.
  Pattern() = default;
  static Pattern literal(std::string_view text);
  /// `expression` is one of ours, in PCRE2's dialect. A model's own is never compiled, since dialects differ silently.
  static Pattern regex(std::string_view expression);

  const std::string& spelling() const { return spelling_; }

  /// With `invert`, the stretches between the matches count as the matches.
  std::vector<std::string_view> split(std::string_view text, Delimiter delimiter, bool invert) const;
  std::string replace(std::string_view text, std::string_view with) const;
  bool occurs_in(std::string_view text) const;

 private:
  struct Code;
  struct Stretch {
    std::string_view text;
    bool is_match;
  };

  /// Cuts all of `text` into matches and gaps. For a regular expression, each invalid UTF-8 byte is a gap of its own.
  std::vector<Stretch> stretches(std::string_view text) const;

  std::string spelling_;
  std::shared_ptr<const Code> code_;
};

}  // namespace planish::text
