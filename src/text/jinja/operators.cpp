#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;

TemplateValue repeated(const TemplateValue& part, std::int64_t times) {
  if (part.is(string) ? part.string().empty() : part.length() == 0) return part;
  const std::size_t size = part.is(string) ? part.string().size() : part.length();
  if (times > 0 && static_cast<std::size_t>(times) > (part.is(string) ? kLongestText : kLongestList) / size)
    throw UserError("repeating a value {} times makes it too large", times);
  if (part.is(string)) {
    spend(std::max<std::int64_t>(times, 0) / 8);
    std::string text;
    for (std::int64_t i = 0; i < times; ++i) text += part.string();
    return text;
  }
  const List items = part.items();
  List all;
  for (std::int64_t i = 0; i < times; ++i) all.insert(all.end(), items.begin(), items.end());
  return part.with_items(std::move(all));
}

TemplateValue arithmetic(std::string_view symbol, const TemplateValue& a, const TemplateValue& b) {
  const double x = a.real();
  const double y = b.real();
  if (y == 0 && (symbol[0] == '/' || symbol == "%")) throw UserError("division by zero");
  double result = 0;
  if (symbol == "+") result = x + y;
  if (symbol == "-") result = x - y;
  if (symbol == "*") result = x * y;
  if (symbol == "/") return x / y;
  if (symbol == "//") result = std::floor(x / y);
  if (symbol == "%") result = x - std::floor(x / y) * y;
  if (symbol == "**") result = std::pow(x, y);
  if (!a.is_whole() || !b.is_whole() || (symbol == "**" && y < 0)) return result;
  if (std::max({std::abs(x), std::abs(y), std::abs(result)}) >= 0x1p53) throw UserError("an integer is too large");
  return static_cast<std::int64_t>(result);
}

}  // namespace

bool is_less(const TemplateValue& a, const TemplateValue& b) {
  spend_on(a.is(string) ? a.string().size() : 0);
  if (a.is(list) && b.is(list)) return std::ranges::lexicographical_compare(a.items(), b.items(), is_less);
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  return a.is(string) ? a.string() < b.string() : a.real() < b.real();
}

TemplateValue apply_operator(std::string_view symbol, const TemplateValue& a, const TemplateValue& b) {
  spend(1);
  if (symbol == "~") return a.str() + b.str();
  if (symbol == "==") return a == b;
  if (symbol == "!=") return a != b;
  if (symbol == "<") return is_less(a, b);
  if (symbol == ">") return is_less(b, a);
  if (symbol == "<=") return !is_less(b, a);
  if (symbol == ">=") return !is_less(a, b);
  if (symbol == "not in") return !apply_operator("in", a, b).truth();
  if (symbol == "in")
    return b.is(string) ? find_text(b.string(), a.string()) != std::string::npos : std::ranges::count(b.items(), a) > 0;
  if (symbol == "%" && a.is(string)) return format_with_percents(a.string(), b);
  if (symbol == "+" && a.is(string) && b.is(string) && (a.is_markup() || b.is_markup()))
    return TemplateValue::markup(as_markup(a).string() + as_markup(b).string());
  if (symbol == "+" && a.is(string)) return a.string() + b.string();
  if (symbol == "+" && a.is(list) && b.is(list)) {
    List all = a.items();
    std::ranges::copy(b.items(), std::back_inserter(all));
    return a.with_items(std::move(all));
  }
  if (symbol == "*" && (a.is(string) || a.is(list))) return repeated(a, b.integer());
  if (symbol == "*" && (b.is(string) || b.is(list))) return repeated(b, a.integer());
  return arithmetic(symbol, a, b);
}

TemplateValue slice(const TemplateValue& whole, const TemplateValue& start, const TemplateValue& stop,
                    const TemplateValue& step) {
  if (!whole.is(string) && !whole.is(list)) throw UserError("only a string or a list can be sliced");
  const std::int64_t count = whole.length();
  const std::int64_t stride = step.is_absent() ? 1 : std::clamp(step.integer(), -count - 1, count + 1);
  if (stride == 0) throw UserError("a slice's step is zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const auto place = [&](const TemplateValue& given, bool is_high) {
    if (given.is_absent()) return is_high ? lowest + count : lowest;
    return std::clamp(given.integer() + (given.integer() < 0 ? count : 0), lowest, lowest + count);
  };
  const std::int64_t begin = place(start, stride < 0);
  const std::int64_t end = place(stop, stride > 0);
  // A message may have more characters than a list can hold.
  if (whole.is(string) && stride == 1) {
    const std::string_view rest = skip_characters(whole.string(), begin);
    return rest.substr(0, rest.size() - skip_characters(rest, std::max<std::int64_t>(end - begin, 0)).size());
  }
  const List items = whole.items();
  List chosen;
  for (std::int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) chosen.push_back(items[i]);
  return whole.is(string) ? TemplateValue(joined(chosen, "")) : whole.with_items(std::move(chosen));
}

}  // namespace planish::text::jinja
