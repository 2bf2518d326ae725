#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

/// SentencePiece's precompiled normaliser: a double-array trie of texts, and what each of them becomes.
class CharacterMap {
 public:
  /// Nothing if `text` holds no such table.
  static std::optional<CharacterMap> from_base64(std::string_view text);

  /// Maps text as the tokenizers package does, which is by graphemes and not by the longest match.
  std::string apply(std::string_view text) const;

 private:
  /// The replacement for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;  ///< Each ends with a zero byte.
};

}  // namespace planish::text
