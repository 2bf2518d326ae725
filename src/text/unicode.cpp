#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

namespace planish::text {
namespace {

const utf8proc_uint8_t* units(std::string_view text) { return reinterpret_cast<const utf8proc_uint8_t*>(text.data()); }

bool is_space(std::string_view character) {
  const utf8proc_int32_t code = first_code(character);
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

constexpr int kSpellingEnd = 324;

struct ByteSpelling {
  std::array<char32_t, 256> codes{};
  std::array<int, kSpellingEnd> bytes{};
};

// Latin-1's visible characters stand for themselves, and the other bytes take the codes from 256 on.
constexpr ByteSpelling kSpelling = [] {
  ByteSpelling spelling;
  spelling.bytes.fill(-1);
  char32_t next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    spelling.codes[byte] = is_visible ? byte : next++;
    spelling.bytes[spelling.codes[byte]] = byte;
  }
  return spelling;
}();

}  // namespace

std::int32_t first_code(std::string_view text) {
  utf8proc_int32_t code = -1;
  utf8proc_iterate(units(text), std::ssize(text), &code);
  return code;
}

std::size_t character_length(std::string_view text) {
  utf8proc_int32_t code = 0;
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(units(text), std::ssize(text), &code), 0);
}

std::string_view take_character(std::string_view& text) {
  const std::string_view first = text.substr(0, std::max<std::size_t>(character_length(text), 1));
  text.remove_prefix(first.size());
  return first;
}

std::string_view take_last_character(std::string_view& text) {
  constexpr std::size_t kLongestCharacter = 4;
  std::size_t length = std::min(kLongestCharacter, text.size());
  while (length > 1 && character_length(text.substr(text.size() - length)) != length) --length;
  const std::string_view last = text.substr(text.size() - length);
  text.remove_suffix(length);
  return last;
}

std::string_view take_grapheme(std::string_view& text) {
  const std::string_view whole = text;
  utf8proc_int32_t state = 0;
  for (utf8proc_int32_t last = first_code(take_character(text)); last >= 0; last = first_code(take_character(text))) {
    const utf8proc_int32_t next = first_code(text);
    if (next < 0 || utf8proc_grapheme_break_stateful(last, next, &state)) break;
  }
  return whole.substr(0, whole.size() - text.size());
}

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> found;
  while (!text.empty()) found.push_back(take_character(text));
  return found;
}

bool is_printable(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string encode_character(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data())};
}

std::vector<std::string_view> valid_runs(std::string_view text) {
  std::vector<std::string_view> runs;
  for (; !text.empty(); text.remove_prefix(runs.back().size())) {
    std::size_t valid = 0;
    while (const std::size_t length = character_length(text.substr(valid))) valid += length;
    runs.push_back(text.substr(0, std::max<std::size_t>(valid, 1)));
  }
  return runs;
}

std::string normal_form(std::string_view text, bool is_composed, bool is_compatible) {
  const auto options = static_cast<utf8proc_option_t>((is_composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                                      (is_compatible ? UTF8PROC_COMPAT : 0) | UTF8PROC_STABLE);
  std::string result;
  for (const std::string_view run : valid_runs(text)) {
    utf8proc_uint8_t* mapped = nullptr;
    const utf8proc_ssize_t size = utf8proc_map(units(run), std::ssize(run), &mapped, options);
    const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
    if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
    result += size < 0 ? run : std::string_view(reinterpret_cast<const char*>(mapped), size);
  }
  return result;
}

std::string_view strip_left(std::string_view text) {
  while (is_space(text)) text.remove_prefix(character_length(text));
  return text;
}

std::string_view strip_right(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(take_last_character(rest));) text = rest;
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; !from.empty() && (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) spelling += encode_character(kSpelling.codes[byte]);
  return spelling;
}

std::string unspell_bytes(std::string_view spelling) {
  std::string bytes;
  for (const std::string_view character : characters(spelling)) {
    const utf8proc_int32_t code = first_code(character);
    if (code < 0 || code >= kSpellingEnd || kSpelling.bytes[code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kSpelling.bytes[code]);
  }
  return bytes;
}

}  // namespace planish::text
