#include "io/error.h"

namespace planish::io {
namespace {

// The length of the character that starts `text`, or 0 if there is none.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const std::size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if (next >> 6 != 2) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

}  // namespace

FormatError vbad_file(Cause cause, const Place& place, fmt::string_view message, fmt::format_args args) {
  std::string text = place.file.empty() ? "" : place.file + ": ";
  if (!place.tensor.empty()) text += fmt::format("tensor '{}': ", place.tensor);
  text = escape_invalid_utf8(text + fmt::vformat(message, args));
  // what() would end at a NUL.
  for (auto at = text.find('\0'); at != std::string::npos; at = text.find('\0', at)) text.replace(at, 1, "\\x00");
  return {cause, place.file, place.tensor, text};
}

void naming_tensor(const std::string& tensor, const std::function<void()>& read) {
  try {
    read();
  } catch (const FormatError& error) {
    if (!error.tensor().empty()) throw;
    throw FormatError(error.cause(), error.path(), tensor, error.what());
  }
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string escape_invalid_utf8(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0) {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else {
      escaped += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return escaped;
}

}  // namespace planish::io
