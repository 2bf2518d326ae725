#include "formats/json_text.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "formats/read_limits.h"

namespace planish::formats {
namespace {

// A first pass that builds nothing, so that the limits hold before memory is spent.
class Survey final : public nlohmann::json::json_sax_t {
 public:
  Survey(const Place& place, std::vector<std::string>& keys) : place_(place), keys_(keys) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    if (depth_ == 1) keys_.push_back(key);
    kTensorCount.check(keys_.size() - 1, place_);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw FormatError(Cause::malformed, place_, "its JSON is damaged at byte {}", position);
  }

 private:
  bool count() {
    kValueCount.check(++values_, place_);
    return true;
  }
  bool enter() {
    kNesting.check(++depth_, place_);
    return count();
  }
  bool leave() {
    --depth_;
    return true;
  }

  const Place& place_;
  std::vector<std::string>& keys_;
  std::uint64_t values_ = 0;
  std::uint64_t depth_ = 0;
};

}  // namespace

std::string json_string(std::string_view text) {
  // A vocabulary has some hundred thousand strings, and few need more than quotes.
  const auto is_plain = [](unsigned char c) { return c >= ' ' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain) && is_utf8(text)) return '"' + std::string(text) + '"';
  return nlohmann::json(escape_invalid_utf8(text)).dump();
}

nlohmann::json parse_json_object(std::string_view text, const Place& place, std::vector<std::string>& keys) {
  if (!is_utf8(text)) {
    for (const std::string& part : split(text, '"')) {
      if (!is_utf8(part)) throw FormatError(Cause::bad_name, place, "'{}' is not UTF-8", part.substr(0, 200));
    }
  }
  if (const std::size_t start = text.find_first_of("{["); start == std::string_view::npos || text[start] != '{') {
    throw FormatError(Cause::malformed, place, "its JSON is not an object");
  }
  Survey survey(place, keys);
  nlohmann::json::sax_parse(text, &survey);
  nlohmann::json object = nlohmann::json::parse(text);
  if (!object.is_object()) throw FormatError(Cause::malformed, place, "its JSON is not an object");
  return object;
}

}  // namespace planish::formats
