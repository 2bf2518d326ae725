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
  return TemplateValue::generator(std::move(items));
}

TemplateValue map(const TemplateValue& x, const Arguments& arguments) {
  const Level level;  // The filter that it applies may be this one again.
  List items = x.truth() ? x.items() : List();
  for (TemplateValue& item : items) {
    item = arguments.positional.empty() ? attribute_of(item, arguments.get(0, "attribute"))
                                        : apply_filter(arguments.positional[0].string(), item, after(arguments, 1));
    if (item.is(undefined) && arguments.positional.empty()) item = arguments.get(0, "default");
  }
  return TemplateValue::generator(std::move(items));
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
  return TemplateValue::generator(std::move(kept));
}

template <bool kGreatest>
TemplateValue extreme(const TemplateValue& x, const Arguments& arguments) {
  const List ordered =
      sort(x, {{kGreatest, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute")}}).items();
  return ordered.empty() ? TemplateValue() : ordered[0];
}

TemplateValue sum_items(const TemplateValue& x, const Arguments& arguments) {
  TemplateValue total = arguments.get(1, "start", std::int64_t{0});
  for (const TemplateValue& item : x.items())
    total = apply_operator("+", total, attribute_of(item, arguments.get(0, "attribute")));
  return total;
}

TemplateValue batch_items(const TemplateValue& x, const Arguments& arguments) {
  const std::int64_t size = arguments.get(0, "linecount").integer();
  const TemplateValue filler = arguments.get(1, "fill_with");
  if (size < 1 || size > static_cast<std::int64_t>(kLongestList)) throw UserError("a batch cannot have {} items", size);
  const List items = x.items();
  List batches;
  for (std::int64_t start = 0; start < std::ssize(items); start += size) {
    List batch(items.begin() + start, items.begin() + std::min<std::int64_t>(start + size, std::ssize(items)));
    if (!filler.is_absent()) batch.resize(size, filler);
    batches.emplace_back(std::move(batch));
  }
  return TemplateValue::generator(std::move(batches));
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
  const List lines = call_method("splitlines", x.string() + "\n", {}).items();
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

TemplateValue round_number(const TemplateValue& x, const Arguments& arguments) {
  constexpr std::int64_t kMostPlaces = 30;
  const std::int64_t places = arguments.get(0, "precision", std::int64_t{0}).integer();
  const std::string method = arguments.get(1, "method", "common").string();
  if (places < 0 || places > kMostPlaces) throw UserError("round supports 0 to {} places", kMostPlaces);
  // Printing rounds the exact binary value, as Python does.
  if (method == "common") return x.is_whole() ? x.integer() : to_real(fmt::format("{:.{}f}", x.real(), places), {});
  if (method != "ceil" && method != "floor") throw UserError("round's method must be common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(places));
  // Python's ceil and floor give integers, which have no negative zero.
  return ((method == "ceil" ? std::ceil(x.real() * scale) : std::floor(x.real() * scale)) + 0.0) / scale;
}

TemplateValue truncate_text(const TemplateValue& x, const Arguments& arguments) {
  const std::int64_t most = std::min<std::int64_t>(arguments.get(0, "length", std::int64_t{255}).integer(), INT32_MAX);
  const TemplateValue end = arguments.get(2, "end", "...");
  const TemplateValue leeway = arguments.get(3, "leeway");
  if (most < end.length()) throw UserError("truncate's length is less than that of its end");
  if (x.length() - most <= (leeway.is_absent() ? 5 : leeway.integer())) return x;
  TemplateValue kept = slice(x, {}, most - end.length(), {});
  if (!arguments.get(1, "killwords").truth()) kept = call_method("rsplit", kept, {{" ", std::int64_t{1}}}).items()[0];
  return kept.string() + end.string();
}

TemplateValue count_words(const TemplateValue& x, const Arguments& /*arguments*/) {
  static const Pattern kWord = Pattern::regex(R"([\p{L}\p{N}_]+)");
  const std::string text = x.str();
  spend(text.size());
  return static_cast<std::int64_t>(kWord.split(text, Delimiter::removed, true).size());
}

TemplateValue format_filter(const TemplateValue& x, const Arguments& arguments) {
  return format_with_percents(
      x.str(), arguments.named.empty() ? TemplateValue::tuple(arguments.positional) : TemplateValue(arguments.named));
}

TemplateValue trim_text(const TemplateValue& x, const Arguments& arguments) {
  TemplateValue text = call_method("strip", x.str(), arguments);
  return x.is_markup() ? TemplateValue::markup(text.string()) : text;
}

TemplateValue or_default(const TemplateValue& x, const Arguments& arguments) {
  return x.is(undefined) || (arguments.get(1, "boolean").truth() && !x.truth()) ? arguments.get(0, "default_value", "")
                                                                                : x;
}

TemplateValue length(const TemplateValue& x, const Arguments& /*arguments*/) { return x.length(); }
TemplateValue text_of(const TemplateValue& x, const Arguments& /*arguments*/) { return x.is(string) ? x : x.str(); }
TemplateValue escape_text(const TemplateValue& x, const Arguments& /*arguments*/) { return as_markup(x); }

}  // namespace

TemplateValue as_markup(const TemplateValue& x) {
  if (x.is_markup()) return x;
  TemplateValue text = x.str();
  for (const auto& [sign, entity] :
       {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}})
    text = call_method("replace", text, {{sign, entity}});
  return TemplateValue::markup(text.string());
}

std::string indentation(const TemplateValue& width) {
  return width.is(string) ? width.str() : apply_operator("*", " ", width.integer()).str();
}

TemplateValue apply_filter(const std::string& name, const TemplateValue& x, const Arguments& arguments) {
  using Args = const Arguments&;
  static const std::map<std::string, Filter> kFilters{
      {"abs", [](const TemplateValue& v, Args) { return apply_operator("*", v, std::int64_t{v.real() < 0 ? -1 : 1}); }},
      {"batch", batch_items},
      {"center", [](const TemplateValue& v,
                    Args a) { return call_method("center", v.str(), {{a.get(0, "width", std::int64_t{80})}}); }},
      {"count", length},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", dictsort},
      {"e", escape_text},
      {"escape", escape_text},
      {"first", [](const TemplateValue& v, Args) { return TemplateValue(v.items()).at(std::int64_t{0}); }},
      {"float", to_real},
      {"forceescape", [](const TemplateValue& v, Args) { return as_markup(v.str()); }},
      {"format", format_filter},
      {"indent", indent},
      {"int", to_integer},
      {"items", [](const TemplateValue& v,
                   Args) { return v.is(undefined) ? TemplateValue(List()) : call_method("items", v, {}); }},
      {"join", join_items},
      {"last", [](const TemplateValue& v, Args) { return TemplateValue(v.items()).at(std::int64_t{-1}); }},
      {"length", length},
      {"list", [](const TemplateValue& v, Args) { return TemplateValue(v.items()); }},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse",
       [](const TemplateValue& v, Args) { return slice(v.is(string) ? v : v.items(), {}, {}, std::int64_t{-1}); }},
      {"round", round_number},
      {"safe", [](const TemplateValue& v, Args) { return TemplateValue::markup(v.str()); }},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"string", text_of},
      {"sum", sum_items},
      {"title", title},
      {"tojson", to_json},
      {"trim", trim_text},
      {"truncate", truncate_text},
      {"unique", unique},
      {"wordcount", count_words},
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
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="},      {"ne", "!="},        {"!=", "!="}, {"lt", "<"},
      {"<", "<"},        {"le", "<="}, {"<=", "<="},      {"gt", ">"},         {">", ">"},   {"ge", ">="},
      {">=", ">="},      {"in", "in"}, {"lessthan", "<"}, {"greaterthan", ">"}};
  spend(3);
  const TemplateValue other = arguments.get(0, "");
  if (kKinds.contains(name)) return x.is(kKinds.at(name));
  if (kComparisons.contains(name)) return apply_operator(kComparisons.at(name), x, other).truth();
  if (name == "defined") return !x.is(undefined);
  if (name == "lower" || name == "upper") return call_method("is" + name, x.str(), {}).truth();
  if (name == "escaped") return x.is_markup();
  if (name == "number") return x.is_number();
  if (name == "true" || name == "false") return x.is(boolean) && x.truth() == (name == "true");
  if (name == "iterable" || name == "sequence") return x.is(undefined) || x.is(string) || x.is(list) || x.is(dict);
  if (name == "odd" || name == "even") return (x.integer() % 2 != 0) == (name == "odd");
  if (name == "divisibleby") return !apply_operator("%", x, other).truth();
  if (name == "sameas") return x.kind() == other.kind() && x == other;
  throw UserError("the test '{}' is not supported", name);
}

}  // namespace planish::text::jinja
