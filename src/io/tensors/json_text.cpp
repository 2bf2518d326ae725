#include "io/tensors/json_text.h"

#include <nlohmann/json.hpp>

#include "io/read_limits.h"

namespace planish::io {
namespace {

/// The position of the quote that ends the string which opens at `at`. Past the end if there is none.
std::size_t closing_quote(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
  return at;
}

void check_utf8_between_quotes(std::string_view text, const Place& place) {
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find('"'));
    if (!is_utf8(part)) throw bad_file(Cause::bad_name, place, "'{}' is not UTF-8", part.substr(0, 200));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
}

}  // namespace

std::string json_string(std::string_view text) {
  // A vocabulary has some hundred thousand strings, and few need more than quotes.
  const auto is_plain = [](unsigned char c) { return c >= ' ' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain) && is_utf8(text)) return '"' + std::string(text) + '"';
  return nlohmann::json(escape_invalid_utf8(text)).dump();
}

void check_json_limits(std::string_view text, const Place& place) {
  kHeaderBytes.check(text.size(), place);
  std::vector<std::uint64_t> keys;  // Of each open object or array.
  std::uint64_t values = 1;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = closing_quote(text, at);
    } else if (c == '{' || c == '[') {
      keys.push_back(0);
      kNesting.check(keys.size(), place);
      kValueCount.check(++values, place);
    } else if (c == ',') {
      kValueCount.check(++values, place);
    } else if (keys.empty()) {
      continue;
    } else if (c == '}' || c == ']') {
      keys.pop_back();
    } else if (c == ':') {
      // Beside its tensors, a safetensors header has one key for its metadata.
      kKeyCount.check(++keys.back() - (keys.size() == 1 ? 1 : 0), place);
    }
  }
}

nlohmann::json parse_json_object(std::string_view text, const Place& place) {
  check_json_limits(text, place);
  if (!is_utf8(text)) check_utf8_between_quotes(text, place);
  if (const std::size_t start = text.find_first_of("{["); start == std::string_view::npos || text[start] != '{') {
    throw bad_file(Cause::malformed, place, "its JSON is not an object");
  }
  try {
    nlohmann::json object = nlohmann::json::parse(text);
    if (object.is_object()) return object;
  } catch (const nlohmann::json::parse_error& error) {
    throw bad_file(Cause::malformed, place, "its JSON is damaged at byte {}", error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    throw bad_file(Cause::malformed, place, "its JSON has a number that is too large for f64");
  }
  throw bad_file(Cause::malformed, place, "its JSON is not an object");
}

std::vector<std::string> keys_as_written(std::string_view object) {
  std::vector<std::string> keys;
  std::size_t last_string = 0;
  for (std::size_t at = object.find('{') + 1, depth = 1; depth > 0; ++at) {
    const char c = object.at(at);
    if (c == '"') at = closing_quote(object, last_string = at);
    if (c == '{') ++depth;
    if (c == '}') --depth;
    if (c == ':' && depth == 1)
      keys.push_back(nlohmann::json::parse(object.substr(last_string, at - last_string)).get<std::string>());
  }
  return keys;
}

}  // namespace planish::io
