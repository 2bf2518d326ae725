#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

/// The length of the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t character_length(std::string_view text);
/// In both, a byte that belongs to no character stands alone.
std::string_view take_character(std::string_view& text);
std::vector<std::string_view> characters(std::string_view text);
/// Runs of whole characters, and each other byte by itself.
std::vector<std::string_view> valid_runs(std::string_view text);
/// Empty for a number that is no code point.
std::string encode_character(char32_t code);

/// One of Unicode's normal forms: NFC, NFD, or with `is_compatible` NFKC and NFKD. Bytes that belong to no character
/// are kept.
std::string normal_form(std::string_view text, bool is_composed, bool is_compatible);
std::string in_case(std::string_view text, bool upper);

/// Without Unicode's white space at that end.
std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Byte-level vocabularies spell each byte as one printable character. A spelling that holds any other character
/// stands for itself.
std::string spell_bytes(std::string_view bytes);
std::string unspell_bytes(std::string_view spelling);

}  // namespace planish::text
