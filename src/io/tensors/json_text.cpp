#include "io/tensors/json_text.h"

#include <nlohmann/json.hpp>

#include "io/read_limits.h"

namespace planish::io {
namespace {

// Finds what the parsed object would not tell: the outermost keys as written, and where the text is damaged.
class KeyReader final : public nlohmann::json::json_sax_t {
 public:
  KeyReader(const Place& place, std::vector<std::string>& keys) : place_(place), keys_(keys) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return nest(1); }
  bool start_array(std::size_t /*size*/) override { return nest(1); }
  bool end_object() override { return nest(-1); }
  bool end_array() override { return nest(-1); }

  bool key(string_t& key) override {
    if (depth_ == 1) keys_.push_back(key);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw FormatError(Cause::malformed, place_, "its JSON is damaged at byte {}", position);
  }

 private:
  bool nest(int change) {
    depth_ += change;
    return true;
  }

  const Place& place_;
  std::vector<std::string>& keys_;
  int depth_ = 0;
};

void check_utf8_between_quotes(std::string_view text, const Place& place) {
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find('"'));
    if (!is_utf8(part)) throw FormatError(Cause::bad_name, place, "'{}' is not UTF-8", part.substr(0, 200));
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
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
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

nlohmann::json parse_json_object(std::string_view text, const Place& place, std::vector<std::string>& keys) {
  check_json_limits(text, place);
  if (!is_utf8(text)) check_utf8_between_quotes(text, place);
  if (const std::size_t start = text.find_first_of("{["); start == std::string_view::npos || text[start] != '{') {
    throw FormatError(Cause::malformed, place, "its JSON is not an object");
  }
  KeyReader reader(place, keys);
  nlohmann::json::sax_parse(text, &reader);
  nlohmann::json object = nlohmann::json::parse(text);
  if (!object.is_object()) throw FormatError(Cause::malformed, place, "its JSON is not an object");
  return object;
}

}  // namespace planish::io
