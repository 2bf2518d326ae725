#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/letter_case.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;

std::string_view stripped(std::string_view text, const TemplateValue& unwanted, bool left, bool right) {
  if (unwanted.is_absent()) {
    const std::size_t before = text.size();
    if (left) text = strip_left(text);
    if (right) text = strip_right(text);
    spend((before - text.size()) / 2);
    return text;
  }
  const List set = TemplateValue(unwanted.string()).items();
  for (std::size_t before = 0; before != text.size(); spend(1 + set.size() / 2)) {
    before = text.size();
    for (const TemplateValue& each : set) {
      const std::string& character = each.string();
      if (left && text.starts_with(character)) text.remove_prefix(character.size());
      if (right && text.ends_with(character)) text.remove_suffix(character.size());
    }
  }
  return text;
}

std::size_t find_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty(); take_character(rest)) {
    if (strip_left(rest).size() < rest.size()) return text.size() - rest.size();
  }
  return std::string_view::npos;
}

/// A negative `most` allows any number of cuts.
TemplateValue split_text(std::string_view text, const TemplateValue& separator, std::int64_t most) {
  List parts;
  const bool by_space = separator.is_absent();
  if (!by_space && separator.string().empty()) throw UserError("the separator is empty");
  if (by_space) spend(text.size() / 8);
  while (true) {
    if (by_space) text = stripped(text, {}, true, false);
    const std::size_t at = by_space ? find_space(text) : find_text(text, separator.string());
    if (at == std::string_view::npos || std::ssize(parts) == most) break;
    parts.emplace_back(text.substr(0, at));
    text.remove_prefix(at + (by_space ? 0 : separator.string().size()));
  }
  if (!by_space || !text.empty()) parts.emplace_back(text);
  return parts;
}

/// Puts the first character, and each after one that `continues_word` denies, in title case, and the rest in lower
/// case.
std::string capitalized(std::string_view text, bool (*continues_word)(std::string_view character)) {
  spend(4 * text.size());
  std::string result;
  bool is_inside_word = false;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_character(rest);
    result += in_case(is_inside_word ? LetterCase::lower : LetterCase::title, character, text);
    is_inside_word = continues_word(character);
  }
  return result;
}

TemplateValue joined_strings(const List& parts, const std::string& separator) {
  for (const TemplateValue& part : parts) part.string();
  return joined(parts, separator);
}

TemplateValue string_method(const std::string& name, const std::string& text, const Arguments& arguments) {
  const TemplateValue first = arguments.get(0, name == "split" ? "sep" : "chars");
  const TemplateValue all = std::int64_t{-1};
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(text, first, name[0] != 'r', name[0] != 'l');
  if (name == "upper" || name == "lower") {
    spend(2 * text.size());
    return in_case(name == "upper" ? LetterCase::upper : LetterCase::lower, text);
  }
  if (name == "capitalize") return capitalized(text, [](std::string_view) { return true; });
  if (name == "title") return capitalized(text, is_cased);
  if (name == "split") return split_text(text, first, arguments.get(1, "maxsplit", all).integer());
  if (name == "join") return joined_strings(first.items(), text);
  if (name == "replace")
    return joined(split_text(text, first.str(), arguments.get(2, "count", all).integer()).items(),
                  arguments.get(1, "new").str());
  const bool searches = name == "startswith" || name == "endswith" || name == "count" || name == "find";
  if (searches && arguments.positional.size() > 1)
    throw UserError("a position is not supported in '{}'; slice the string first", name);
  if (name == "startswith" || name == "endswith") {
    return std::ranges::any_of(first.is(list) ? first.items() : List{first}, [&](const TemplateValue& part) {
      spend_on(part.string().size());
      return name == "startswith" ? text.starts_with(part.string()) : text.ends_with(part.string());
    });
  }
  if (name == "count") return split_text(text, first.string(), -1).length() - 1;
  if (name == "find") {
    const std::size_t at = find_text(text, first.string());
    return at == std::string::npos ? all : TemplateValue(TemplateValue(text.substr(0, at)).length());
  }
  throw UserError("the method '{}' of strings is not supported", name);
}

TemplateValue range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const double start = has_start ? static_cast<double>(arguments.get(0, "").integer()) : 0;
  const auto stop = static_cast<double>(arguments.get(has_start ? 1 : 0, "").integer());
  const auto step = static_cast<double>(arguments.get(2, "", std::int64_t{1}).integer());
  if (std::max(std::abs(start), std::abs(stop)) >= 0x1p53) throw UserError("an integer is too large");
  if (step == 0 || (stop - start) / step > kLongestList)
    throw UserError("a range has more than {} items", kLongestList);
  List numbers;
  while (static_cast<double>(numbers.size()) < (stop - start) / step)
    numbers.emplace_back(static_cast<std::int64_t>(start + step * static_cast<double>(numbers.size())));
  return numbers;
}

/// The entries that `dict` and `namespace` are given: those of a mapping, if any, and then the keywords.
Dict entries_of(const Arguments& arguments) {
  Dict entries = arguments.positional.empty() ? Dict() : arguments.positional[0].dict();
  for (const auto& [key, value] : arguments.named) set_entry(entries, key, value);
  return entries;
}

TemplateValue time_now(const Arguments& arguments) {
  const std::string format = arguments.get(0, "format").string();
  spend(100 + format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  return std::string(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local));
}

}  // namespace

TemplateValue call_method(const std::string& name, const TemplateValue& x, const Arguments& arguments) {
  spend(2);
  if (x.is(string)) return string_method(name, x.string(), arguments);
  if (name == "get") {
    const TemplateValue found = x.dict().empty() ? TemplateValue() : x.at(arguments.get(0, ""));
    return found.is(undefined) ? arguments.get(1, "", nullptr) : found;
  }
  if (name != "items" && name != "keys" && name != "values") throw UserError("the method '{}' is not supported", name);
  List found;
  for (const auto& [key, value] : x.dict())
    found.push_back(name == "items" ? TemplateValue::tuple({key, value}) : name == "keys" ? key : value);
  return found;
}

Dict global_functions() {
  return {
      {"range", TemplateValue::function(range)},
      {"strftime_now", TemplateValue::function(time_now)},
      {"dict",
       TemplateValue::function([](const Arguments& arguments) { return TemplateValue(entries_of(arguments)); })},
      {"namespace",
       TemplateValue::function([](const Arguments& arguments) { return TemplateValue::space(entries_of(arguments)); })},
      {"raise_exception", TemplateValue::function([](const Arguments& arguments) -> TemplateValue {
         throw UserError("{}", arguments.get(0, "message").str());
       })},
  };
}

}  // namespace planish::text::jinja
