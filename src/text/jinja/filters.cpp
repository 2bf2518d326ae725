#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "text/jinja/builtins.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;
using Filter = TemplateValue (*)(const TemplateValue&, const Arguments&);

void print_json_string(const std::string& text, BudgetedText& json) {
  json += "\"";
  for (const char c : text) {
    if (const std::size_t escape = std::string_view("\"\\\b\f\n\r\t").find(c); escape != std::string_view::npos) {
      json += std::string{'\\', "\"\\bfnrt"[escape]};
    } else {
      json += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\u{:04x}", int{c}) : std::string(1, c);
    }
  }
  json += "\"";
}

/// As Python's json.dumps. Without an indent, `margin` is empty.
void print_json(const TemplateValue& x, const std::string& margin, const std::string& indent, BudgetedText& json) {
  if (x.is(none) || x.is(boolean)) {
    json += x.is(none) ? "null" : x.truth() ? "true" : "false";
  } else if (x.is_number()) {
    json += x.str();
  } else if (!x.is(list) && !x.is(dict)) {
    print_json_string(x.string(), json);
  } else {
    const BudgetedText inner(margin + indent);
    const List items = x.items();
    json += x.is(list) ? "[" : "{";
    for (std::size_t i = 0; i < items.size(); ++i) {
      (json += i == 0 ? "" : margin.empty() ? ", " : ",") += inner.str();
      if (x.is(dict)) print_json_string(items[i].str(), json);
      print_json(x.is(list) ? items[i] : x.dict()[i].second, inner.str(), indent, json += x.is(list) ? "" : ": ");
    }
    if (!items.empty()) json += margin;
    json += x.is(list) ? "]" : "}";
  }
}

std::string spaces(const TemplateValue& width) {
  return width.is(string) ? width.str() : std::string(std::clamp<std::int64_t>(width.integer(), 0, 64), ' ');
}

TemplateValue to_json(const TemplateValue& x, const Arguments& arguments) {
  const TemplateValue width = arguments.get(1, "indent");
  BudgetedText json;
  width.kind() <= none ? print_json(x, "", "", json) : print_json(x, "\n", spaces(width), json);
  return json.str();
}

List parts_of(const TemplateValue& x, const char* separator) {
  return call_method("split", x.str(), {{separator}}).items();
}

TemplateValue attribute_of(TemplateValue x, const TemplateValue& path) {
  if (path.is_whole()) return x.at(path);
  for (const TemplateValue& name : parts_of(path, ".")) x = x.at(name);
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

TemplateValue sorted(List items, const TemplateValue& attribute, bool reverses) {
  std::vector<std::pair<TemplateValue, std::int64_t>> keys;
  for (const TemplateValue& item : items) {
    const TemplateValue key = attribute.is(undefined) ? item : attribute_of(item, attribute);
    if (key.is(real) && std::isnan(key.real())) throw UserError("NaN cannot be sorted");
    keys.emplace_back(key.is(string) ? call_method("lower", key, {}) : key, std::ssize(keys));
  }
  std::ranges::sort(keys, [&](const auto& a, const auto& b) {
    return a.first == b.first ? a.second < b.second : apply_operator(reverses ? ">" : "<", a.first, b.first).truth();
  });
  List ordered;
  for (const auto& [key, position] : keys) ordered.push_back(items[position]);
  return ordered;
}

TemplateValue unique(const TemplateValue& x, const Arguments& /*arguments*/) {
  List kept;
  for (const TemplateValue& item : x.items()) {
    if (std::ranges::count(kept, item) == 0) kept.push_back(item);
  }
  return kept;
}

TemplateValue indent(const TemplateValue& x, const Arguments& arguments) {
  const std::string margin = spaces(arguments.get(0, "width", std::int64_t{4}));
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
  const std::string text = call_method("rstrip", x.str(), {}).str();
  spend(4 + text.size() / 4);
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return text.empty() || *end ? arguments.get(0, "default", 0.0) : TemplateValue(number);
}

TemplateValue to_integer(const TemplateValue& x, const Arguments& arguments) {
  const TemplateValue number = to_real(x, {{nullptr}});
  if (number.is(real) && std::abs(number.real()) < 0x1p63) return static_cast<std::int64_t>(number.real());
  return arguments.get(0, "default", std::int64_t{0});
}

TemplateValue or_default(const TemplateValue& x, const Arguments& arguments) {
  return x.is(undefined) || (arguments.get(1, "boolean").truth() && !x.truth()) ? arguments.get(0, "default_value", "")
                                                                                : x;
}

TemplateValue length(const TemplateValue& x, const Arguments& /*arguments*/) { return x.length(); }
TemplateValue text_of(const TemplateValue& x, const Arguments& /*arguments*/) { return x.str(); }

}  // namespace

TemplateValue apply_filter(const std::string& name, const TemplateValue& x, const Arguments& arguments) {
  using Args = const Arguments&;
  static const std::map<std::string, Filter> kFilters{
      {"abs", [](const TemplateValue& v, Args) { return apply_operator("*", v, std::int64_t{v.real() < 0 ? -1 : 1}); }},
      {"count", length},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", [](const TemplateValue& v,
                      Args) { return sorted(call_method("items", v, {}).items(), std::int64_t{0}, false); }},
      {"first", [](const TemplateValue& v, Args) { return TemplateValue(v.items()).at(std::int64_t{0}); }},
      {"float", to_real},
      {"indent", indent},
      {"int", to_integer},
      {"items", [](const TemplateValue& v,
                   Args) { return v.is(undefined) ? TemplateValue(List()) : call_method("items", v, {}); }},
      {"join",
       [](const TemplateValue& v, Args a) {
         const TemplateValue attribute = a.get(1, "attribute");
         const TemplateValue items = attribute.is(undefined) ? v : map(v, {{}, {{"attribute", attribute}}});
         return TemplateValue(joined(items.items(), a.get(0, "d").str()));
       }},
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
      {"sort", [](const TemplateValue& v,
                  Args a) { return sorted(v.items(), a.get(2, "attribute"), a.get(0, "reverse").truth()); }},
      {"string", text_of},
      {"tojson", to_json},
      {"trim", [](const TemplateValue& v, Args a) { return call_method("strip", v.str(), a); }},
      {"unique", unique},
  };
  spend(2);
  if (const auto found = kFilters.find(name); found != kFilters.end()) return found->second(x, arguments);
  if (name == "capitalize" || name == "lower" || name == "replace" || name == "title" || name == "upper")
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
