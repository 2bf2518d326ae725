#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.h"
#include "text/jinja/builtins.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;

bool has_method(const TemplateValue& x, const std::string& name) {
  if (x.is(string)) return is_string_method(name);
  if (x.is(list)) return name == "index" || name == "count" || name == "copy";
  return x.is(dict) && (name == "items" || name == "keys" || name == "values" || name == "get" || name == "copy");
}

TemplateValue bound_method(const TemplateValue& x, const std::string& name) {
  spend(2);
  return TemplateValue::function([x, name](const Arguments& arguments) { return call_method(name, x, arguments); });
}

TemplateValue list_method(const std::string& name, const List& items, const Arguments& arguments) {
  if (arguments.positional.size() != 1) throw UserError("the method '{}' of lists takes one argument", name);
  const TemplateValue& wanted = arguments.positional[0];
  if (name == "count") return std::int64_t{std::ranges::count(items, wanted)};
  const auto found = std::ranges::find(items, wanted);
  if (found == items.end()) throw UserError("the list has no {}", wanted.repr().substr(0, 40));
  return std::int64_t{found - items.begin()};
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
  if (x.is(string)) return call_string_method(name, x.string(), arguments);
  // The state of a loop is a dict here, and a dict cannot hold a function.
  if (name == "cycle" && x.is(dict) && !arguments.positional.empty())
    return arguments.positional[x.at("index0").integer() % arguments.positional.size()];
  if (x.is(undefined)) throw UserError("an undefined value has no method '{}'", name);
  if (!has_method(x, name)) throw UserError("the method '{}' is not supported", name);
  if (name == "copy") return x;
  if (x.is(list)) return list_method(name, x.items(), arguments);
  if (name == "get") {
    const TemplateValue found = x.dict().empty() ? TemplateValue() : x.at(arguments.get(0, ""));
    return found.is(undefined) ? arguments.get(1, "", nullptr) : found;
  }
  List found;
  for (const auto& [key, value] : x.dict())
    found.push_back(name == "items" ? TemplateValue::tuple({key, value}) : name == "keys" ? key : value);
  return found;
}

TemplateValue get_attribute(const TemplateValue& x, const std::string& name) {
  return has_method(x, name) ? bound_method(x, name) : x.at(name);
}

TemplateValue get_item(const TemplateValue& x, const TemplateValue& key) {
  TemplateValue item = x.at(key);
  return item.is(undefined) && key.is(string) && has_method(x, key.string()) ? bound_method(x, key.string()) : item;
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
