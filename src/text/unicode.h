#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

/// The length of the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t character_length(std::string_view text);
/// The code point that `text` starts with, or a negative number if it starts with none.
std::int32_t first_code(std::string_view text);
/// Removes the first UTF-8 character from `text`, and returns it. An invalid byte counts as a character of its own.
std::string_view take_character(std::string_view& text);
/// Removes and returns the last character, by the same rule.
std::string_view take_last_character(std::string_view& text);
/// Removes and returns the first grapheme cluster, by the same rule.
std::string_view take_grapheme(std::string_view& text);
/// Splits all of `text` as `take_character` does.
std::vector<std::string_view> characters(std::string_view text);
/// Splits text into stretches of valid UTF-8, with each invalid byte as a piece of its own.
std::vector<std::string_view> valid_runs(std::string_view text);
/// False for what Python's repr escapes: controls, separators other than the space, and unassigned codes.
bool is_printable(std::int32_t code);
/// Empty for a number that is no code point.
std::string encode_character(char32_t code);

/// One of Unicode's normal forms: NFC, NFD, or with `is_compatible` NFKC and NFKD. Bytes that belong to no character
/// are kept.
std::string normal_form(std::string_view text, bool is_composed, bool is_compatible);

/// Without Unicode's white space at that end.
std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Byte-level vocabularies spell each byte as one printable character. A spelling that holds any other character
/// stands for itself.
std::string spell_bytes(std::string_view bytes);
std::string unspell_bytes(std::string_view spelling);

}  // namespace planish::text
