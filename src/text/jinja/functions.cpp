#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.h"
#include "base/text.h"
#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum Value::Kind;

std::string_view stripped(std::string_view text, const Value& unwanted, bool left, bool right) {
  if (unwanted.kind() <= none) {
    if (left) text = strip_left(text);
    return right ? strip_right(text) : text;
  }
  const std::vector<std::string_view> set = characters(unwanted.string());
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view character : set) {
      if (left && text.starts_with(character)) text.remove_prefix(character.size());
      if (right && text.ends_with(character)) text.remove_suffix(character.size());
    }
  }
  return text;
}

/// A negative `most` allows any number of cuts.
List split_text(std::string_view text, const Value& separator, std::int64_t most) {
  List parts;
  const bool by_space = separator.kind() <= none;
  if (!by_space && separator.string().empty()) throw UserError("the separator is empty");
  for (;; --most) {
    if (by_space) text = strip_left(text);
    const std::size_t at = by_space ? text.find_first_of(" \t\n\r\f\v") : text.find(separator.string());
    if (at == std::string_view::npos || most == 0 || parts.size() > kLongestList) break;
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + separator.str().size() * (by_space ? 0 : 1));
  }
  if (!by_space || !text.empty()) parts.emplace_back(text);
  return parts;
}

std::string joined(const List& parts, const std::string& separator) {
  if (parts.size() * separator.size() > kLongestText) throw UserError("a string is too long");
  return join(parts, separator, &Value::string);
}

std::string capitalized(std::string_view text, bool each_word) {
  std::string result;
  bool starts_word = true;
  for (const std::string_view character : characters(text)) {
    result += in_case(character, starts_word);
    starts_word = each_word && in_case(character, true) == in_case(character, false);
  }
  return result;
}

Value string_method(const std::string& name, const std::string& text, const Arguments& arguments) {
  const Value first = arguments.get(0, name == "split" ? "sep" : "chars");
  const Value all = std::int64_t{-1};
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(text, first, name[0] != 'r', name[0] != 'l');
  if (name == "upper" || name == "lower") return in_case(text, name == "upper");
  if (name == "capitalize" || name == "title") return capitalized(text, name == "title");
  if (name == "split") return split_text(text, first, arguments.get(1, "maxsplit", all).integer());
  if (name == "join") return joined(first.items(), text);
  if (name == "replace")
    return joined(split_text(text, first.str(), arguments.get(2, "count", all).integer()),
                  arguments.get(1, "new").str());
  if (name == "startswith" || name == "endswith") {
    return std::ranges::any_of(first.is(list) ? first.items() : List{first}, [&](const Value& part) {
      return name == "startswith" ? text.starts_with(part.string()) : text.ends_with(part.string());
    });
  }
  if (name == "count") return std::int64_t{std::ssize(split_text(text, first.string(), -1)) - 1};
  if (name == "find") {
    const std::size_t at = text.find(first.string());
    return at == std::string::npos ? all
                                   : Value(std::int64_t{std::ssize(characters(std::string_view(text).substr(0, at)))});
  }
  throw UserError("the method '{}' of strings is not supported", name);
}

Value range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const double start = has_start ? static_cast<double>(arguments.get(0, "").integer()) : 0;
  const auto stop = static_cast<double>(arguments.get(has_start ? 1 : 0, "").integer());
  const auto step = static_cast<double>(arguments.get(2, "", std::int64_t{1}).integer());
  if (step == 0 || (stop - start) / step > kLongestList || std::max(std::abs(start), std::abs(stop)) >= 0x1p53)
    throw UserError("the range is too long");
  List numbers;
  while (static_cast<double>(numbers.size()) < (stop - start) / step)
    numbers.emplace_back(static_cast<std::int64_t>(start + step * static_cast<double>(numbers.size())));
  return numbers;
}

Value time_now(const Arguments& arguments) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  return std::string(text.data(),
                     std::strftime(text.data(), text.size(), arguments.get(0, "format").string().c_str(), &local));
}

}  // namespace

Value call_method(const std::string& name, const Value& x, const Arguments& arguments) {
  if (x.is(string)) return string_method(name, x.string(), arguments);
  if (name == "get") {
    const Value found = x.dict().empty() ? Value() : x.at(arguments.get(0, ""));
    return found.is(undefined) ? arguments.get(1, "", nullptr) : found;
  }
  if (name != "items" && name != "keys" && name != "values") throw UserError("the method '{}' is not supported", name);
  List found;
  for (const auto& [key, value] : x.dict())
    found.push_back(name == "items" ? Value(List{key, value}) : name == "keys" ? key : value);
  return found;
}

Dict global_functions() {
  return {
      {"range", Value::function(range)},
      {"strftime_now", Value::function(time_now)},
      {"dict", Value::function([](const Arguments& arguments) { return Value(arguments.named); })},
      {"namespace", Value::function([](const Arguments& arguments) { return Value::space(arguments.named); })},
      {"raise_exception", Value::function([](const Arguments& arguments) -> Value {
         throw UserError("{}", arguments.get(0, "message").str());
       })},
  };
}

}  // namespace planish::text::jinja
