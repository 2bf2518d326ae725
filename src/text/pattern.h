#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

/// What becomes of the matches when text is split at a pattern, with the names of the tokenizers package.
enum class Delimiter : std::uint8_t { isolated, removed, merged_with_previous, merged_with_next, contiguous };

/// While this object lives, the searches of untrusted patterns on this thread share a reserve of work, beyond what
/// each gets for its length. Published patterns need it, since some take quadratic time on a run of digits or spaces.
class SearchReserve {
 public:
  SearchReserve();
  SearchReserve(const SearchReserve&) = delete;
  SearchReserve& operator=(const SearchReserve&) = delete;
  ~SearchReserve();
};

/// A string or a regular expression to look for. Safe from any thread.
class Pattern {
 public:
  /// Matches nothing.
  Pattern() = default;
  static Pattern literal(std::string_view text);
  /// `expression` is in Oniguruma's dialect, as in a tokenizer.json. Throws UserError, saying what it cannot follow.
  static Pattern regex(std::string_view expression);
  /// As `regex`, for an expression that comes with a model. A search throws UserError if its work is out of
  /// proportion to the text.
  static Pattern untrusted_regex(std::string_view expression);

  /// The string that a literal pattern looks for. Empty for a regular expression.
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

  static Pattern compile(std::string_view expression, std::uint32_t options);
  /// Cuts all of `text` into matches and gaps. For a regular expression, a match may be empty, and each invalid UTF-8
  /// byte is a gap of its own.
  std::vector<Stretch> stretches(std::string_view text) const;

  std::string spelling_;
  std::shared_ptr<const Code> code_;
};

}  // namespace planish::text
