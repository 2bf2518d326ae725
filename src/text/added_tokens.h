#pragma once

#include <array>
#include <functional>

#include "text/vocabulary.h"

namespace planish::text {

/// Finds tokens that are taken whole wherever a text spells them: the leftmost first, and of those the longest.
class AddedTokens {
 public:
  struct Entry {
    std::string spelling;
    Token token;
    bool strips_before = false;  ///< The token swallows the white space before it.
    bool strips_after = false;
    bool is_whole_word = false;  ///< The token counts only if no letter or digit touches it.
  };

  void assign(std::vector<Entry> entries);

  /// The longest token that `text` starts with, or null. `text` must not be empty.
  const Entry* at_start_of(std::string_view text) const;
  /// Calls `on_token` for each added token in `text`, and `on_text` for the stretches between them.
  void split(std::string_view text, const std::function<void(std::string_view)>& on_text,
             const std::function<void(Token)>& on_token) const;

 private:
  std::array<std::vector<Entry>, 256> entries_;  ///< By their first byte, the longest first.
};

}  // namespace planish::text
