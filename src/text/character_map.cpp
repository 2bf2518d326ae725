#include "text/character_map.h"

#include <cstring>

#include "base/error.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

std::optional<std::string> decode_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | static_cast<std::uint32_t>(value);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

// A unit of the trie holds a label in its low byte, a flag for a leaf, and the offset of its children. A leaf has its
// top bit set, so that no label matches it, and holds the position of a replacement.
constexpr std::uint32_t kLeafBit = 1U << 31;
constexpr std::uint32_t kHasLeafBit = 1U << 8;
constexpr std::uint32_t kFarOffsetBit = 1U << 9;

std::uint32_t children_offset(std::uint32_t unit) { return unit >> 10 << (unit & kFarOffsetBit ? 8 : 0); }

}  // namespace

std::optional<CharacterMap> CharacterMap::from_base64(std::string_view text) {
  // The longest replacement in NFKC has 33 bytes.
  constexpr std::size_t kLongestReplacement = 64;
  const std::optional<std::string> bytes = decode_base64(text);
  std::uint32_t size = 0;
  if (!bytes || bytes->size() < sizeof size) return std::nullopt;
  std::memcpy(&size, bytes->data(), sizeof size);
  if (size == 0 || size % sizeof size != 0 || size > bytes->size() - sizeof size) return std::nullopt;
  CharacterMap map;
  map.units_.resize(size / sizeof size);
  std::memcpy(map.units_.data(), bytes->data() + sizeof size, size);
  map.replacements_ = bytes->substr(sizeof size + size);
  std::size_t length = 0;
  for (const char byte : map.replacements_) {
    length = byte == 0 ? 0 : length + 1;
    if (length > kLongestReplacement) return std::nullopt;
  }
  return map;
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  std::size_t node = children_offset(units_[0]);
  for (const unsigned char byte : text) {
    node ^= byte;
    if (byte == 0 || node >= units_.size() || (units_[node] & (kLeafBit | 0xff)) != byte) break;
    const std::uint32_t unit = units_[node];
    node ^= children_offset(unit);
    if (!(unit & kHasLeafBit)) continue;
    if (node >= units_.size() || (units_[node] & ~kLeafBit) >= replacements_.size())
      throw UserError("the tokenizer's precompiled_charsmap points outside itself; its file may be damaged");
    return &replacements_[units_[node] & ~kLeafBit];
  }
  return std::nullopt;
}

std::string CharacterMap::apply(std::string_view text) const {
  constexpr std::size_t kLongestKey = 5;
  std::string result;
  while (!text.empty()) {
    const std::string_view grapheme = take_grapheme(text);
    if (const auto whole = grapheme.size() <= kLongestKey ? find(grapheme) : std::nullopt) {
      result += *whole;
      continue;
    }
    for (const std::string_view character : characters(grapheme)) result += find(character).value_or(character);
  }
  return result;
}

}  // namespace planish::text
