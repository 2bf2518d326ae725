#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/letter_case.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;
using Filter = TemplateValue (*)(const TemplateValue&, const Arguments&);

List parts_of(const TemplateValue& x, const char* separator) {
  return call_method("split", x.str(), {{separator}}).items();
}

/// The number that all of `text` spells, if any. Unlike strtod, this does not depend on the locale.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  spend(4 + text.size() / 4);
  text = strip_left(strip_right(text));
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc::invalid_argument || end != text.end()) return std::nullopt;
  if (error != std::errc()) throw UserError("the number {} is out of range", text.substr(0, 40));
  return number;
}

/// Follows a path such as "calls.0.name". An absent path leads to `x` itself.
TemplateValue attribute_of(TemplateValue x, const TemplateValue& path) {
  if (path.is_absent()) return x;
  if (path.is_whole()) return x.at(path);
  for (const TemplateValue& name : parts_of(path, ".")) {
    const std::optional<std::int64_t> position = parse_number<std::int64_t>(name.string());
    x = x.at(position ? *position : name);
  }
  return x;
}

Arguments after(const Arguments& arguments, std::ptrdiff_t count) {
  return {{arguments.positional.begin() + count, arguments.positional.end()}, arguments.named};
}

template <bool kKeeps, bool kByAttribute>
TemplateValue select(const TemplateValue& x, const Arguments& arguments) {
  constexpr int kTest = kByAttribute ? 1 : 0;
  List items = x.truth() ? x.items() : List();
  std::erase_if(items, [&](const TemplateValue& item) {
    const TemplateValue tested = kByAttribute ? attribute_of(item, arguments.get(0, "")) : item;
    if (arguments.positional.size() <= kTest) return tested.truth() != kKeeps;
    return apply_test(arguments.positional[kTest].string(), tested, after(arguments, kTest + 1)) != kKeeps;
  });
  return items;
}

TemplateValue map(const TemplateValue& x, const Arguments& arguments) {
  const Level level;  // The filter that it applies may be this one again.
  List items = x.items();
  for (TemplateValue& item : items) {
    item = arguments.positional.empty() ? attribute_of(item, arguments.get(0, "attribute"))
                                        : apply_filter(arguments.positional[0].string(), item, after(arguments, 1));
    if (item.is(undefined) && arguments.positional.empty()) item = arguments.get(0, "default");
  }
  return items;
}

/// What `item` is sorted or told apart by. `attribute` may list several paths, with commas between them.
TemplateValue key_of(const TemplateValue& item, const TemplateValue& attribute, bool is_case_sensitive) {
  if (attribute.is(string) && find_text(attribute.string(), ",") != std::string::npos) {
    List keys = parts_of(attribute, ",");
    for (TemplateValue& key : keys) key = key_of(item, key, is_case_sensitive);
    return keys;
  }
  const TemplateValue key = attribute_of(item, attribute);
  if (key.is(real) && std::isnan(key.real())) throw UserError("NaN cannot be sorted");
  return key.is(string) && !is_case_sensitive ? call_method("lower", key, {}) : key;
}

TemplateValue sort(const TemplateValue& x, const Arguments& arguments) {
  const bool reverses = arguments.get(0, "reverse").truth();
  const bool is_case_sensitive = arguments.get(1, "case_sensitive").truth();
  const TemplateValue attribute = arguments.get(2, "attribute");
  const auto precedes = [&](const TemplateValue& a, const TemplateValue& b) {
    return a != b && (reverses ? is_less(b, a) : is_less(a, b));
  };
  // A multimap keeps equal items in their order, as Python's sort does.
  using Entry = std::pair<const TemplateValue, TemplateValue>;
  std::multimap<TemplateValue, TemplateValue, decltype(precedes), Charged<Entry>> keyed(precedes);
  for (const TemplateValue& item : x.items()) keyed.emplace(key_of(item, attribute, is_case_sensitive), item);
  List ordered;
  for (const auto& [key, item] : keyed) ordered.push_back(item);
  return ordered;
}

TemplateValue dictsort(const TemplateValue& x, const Arguments& arguments) {
  const std::string by = arguments.get(1, "by", "key").string();
  if (by != "key" && by != "value") throw UserError("dictsort sorts by 'key' or 'value', not '{}'", by.substr(0, 40));
  return sort(call_method("items", x, {}),
              {{arguments.get(2, "reverse"), arguments.get(0, "case_sensitive"), std::int64_t{by == "value"}}});
}

TemplateValue unique(const TemplateValue& x, const Arguments& arguments) {
  List keys;
  List kept;
  for (const TemplateValue& item : x.items()) {
    const TemplateValue key = key_of(item, arguments.get(1, "attribute"), arguments.get(0, "case_sensitive").truth());
    if (std::ranges::count(keys, key) > 0) continue;
    keys.push_back(key);
    kept.push_back(item);
  }
  return kept;
}

TemplateValue join_items(const TemplateValue& x, const Arguments& arguments) {
  List items = x.items();
  for (TemplateValue& item : items) item = attribute_of(item, arguments.get(1, "attribute"));
  return joined(items, arguments.get(0, "d").str());
}

/// Unlike the method of that name, the filter does not start a word after an apostrophe or a digit.
TemplateValue title(const TemplateValue& x, const Arguments& /*arguments*/) {
  static const Pattern kWordBreak = Pattern::regex(R"([-\s\x1c-\x1f({\[<]+)");
  const std::string text = x.str();
  spend(4 * text.size());
  std::string result;
  for (std::string_view word : kWordBreak.split(text, Delimiter::isolated, false)) {
    result += in_case(LetterCase::upper, take_character(word));
    result += in_case(LetterCase::lower, word);
  }
  return result;
}

TemplateValue indent(const TemplateValue& x, const Arguments& arguments) {
  const std::string margin = indentation(arguments.get(0, "width", std::int64_t{4}));
  const bool indents_first = arguments.get(1, "first").truth();
  const bool indents_blank = arguments.get(2, "blank").truth();
  const List lines = parts_of(x, "\n");
  BudgetedText text;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text += "\n";
    if (i == 0 ? indents_first : lines[i].truth() || indents_blank) text += margin;
    text += lines[i].string();
  }
  return text.str();
}

TemplateValue to_real(const TemplateValue& x, const Arguments& arguments) {
  if (x.is_number()) return x.real();
  const std::optional<double> number = parse_number<double>(x.str());
  return number ? *number : arguments.get(0, "default", 0.0);
}

TemplateValue to_integer(const TemplateValue& x, const Arguments& arguments) {
  if (arguments.get(1, "base", std::int64_t{10}).integer() != 10) throw UserError("int supports only the base 10");
  if (const std::optional<std::int64_t> whole = parse_number<std::int64_t>(x.str())) return *whole;
  const TemplateValue number = to_real(x, {{nullptr}});
  if (!number.is(real) || !std::isfinite(number.real())) return arguments.get(0, "default", std::int64_t{0});
  if (std::abs(number.real()) >= 0x1p63) throw UserError("an integer is too large");
  return static_cast<std::int64_t>(number.real());
}

TemplateValue or_default(const TemplateValue& x, const Arguments& arguments) {
  return x.is(undefined) || (arguments.get(1, "boolean").truth() && !x.truth()) ? arguments.get(0, "default_value", "")
                                                                                : x;
}

TemplateValue length(const TemplateValue& x, const Arguments& /*arguments*/) { return x.length(); }
TemplateValue text_of(const TemplateValue& x, const Arguments& /*arguments*/) { return x.str(); }

}  // namespace

std::string indentation(const TemplateValue& width) {
  return width.is(string) ? width.str() : apply_operator("*", " ", width.integer()).str();
}

TemplateValue apply_filter(const std::string& name, const TemplateValue& x, const Arguments& arguments) {
  using Args = const Arguments&;
  static const std::map<std::string, Filter> kFilters{
      {"abs", [](const TemplateValue& v, Args) { return apply_operator("*", v, std::int64_t{v.real() < 0 ? -1 : 1}); }},
      {"count", length},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", dictsort},
      {"first", [](const TemplateValue& v, Args) { return TemplateValue(v.items()).at(std::int64_t{0}); }},
      {"float", to_real},
      {"indent", indent},
      {"int", to_integer},
      {"items", [](const TemplateValue& v,
                   Args) { return v.is(undefined) ? TemplateValue(List()) : call_method("items", v, {}); }},
      {"join", join_items},
      {"last", [](const TemplateValue& v, Args) { return TemplateValue(v.items()).at(std::int64_t{-1}); }},
      {"length", length},
      {"list", [](const TemplateValue& v, Args) { return TemplateValue(v.items()); }},
      {"map", map},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", [](const TemplateValue& v, Args) { return slice(v, {}, {}, std::int64_t{-1}); }},
      {"safe", text_of},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"string", text_of},
      {"title", title},
      {"tojson", to_json},
      {"trim", [](const TemplateValue& v, Args a) { return call_method("strip", v.str(), a); }},
      {"unique", unique},
  };
  spend(2);
  if (const auto found = kFilters.find(name); found != kFilters.end()) return found->second(x, arguments);
  if (name == "capitalize" || name == "lower" || name == "replace" || name == "upper")
    return call_method(name, x.str(), arguments);
  throw UserError("the filter '{}' is not supported", name);
}

bool apply_test(const std::string& name, const TemplateValue& x, const Arguments& arguments) {
  static const std::map<std::string, TemplateValue::Kind> kKinds{
      {"undefined", undefined}, {"none", none},     {"boolean", boolean}, {"integer", integer},
      {"float", real},          {"string", string}, {"mapping", dict},    {"callable", function}};
  static const std::map<std::string, std::string_view> kComparisons{
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="}, {"lt", "<"},  {"<", "<"},
      {"le", "<="},      {"<=", "<="}, {"gt", ">"},  {">", ">"},   {"ge", ">="}, {">=", ">="}, {"in", "in"}};
  spend(3);
  const TemplateValue other = arguments.get(0, "");
  if (kKinds.contains(name)) return x.is(kKinds.at(name));
  if (kComparisons.contains(name)) return apply_operator(kComparisons.at(name), x, other).truth();
  if (name == "defined") return !x.is(undefined);
  if (name == "number") return x.is_number();
  if (name == "true" || name == "false") return x.is(boolean) && x.truth() == (name == "true");
  if (name == "iterable" || name == "sequence") return x.is(undefined) || x.is(string) || x.is(list) || x.is(dict);
  if (name == "odd" || name == "even") return (x.integer() % 2 != 0) == (name == "odd");
  if (name == "divisibleby") return !apply_operator("%", x, other).truth();
  if (name == "sameas") return x.kind() == other.kind() && x == other;
  throw UserError("the test '{}' is not supported", name);
}

}  // namespace planish::text::jinja
