#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum Value::Kind;

std::string quoted(const std::string& text) {
  const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::string result(1, quote);
  for (const char c : text) {
    if (const std::size_t escape = std::string_view("\n\r\t").find(c); escape != std::string_view::npos) {
      result += {'\\', "nrt"[escape]};
    } else if (c == quote || c == '\\') {
      result += {'\\', c};
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\x{:02x}", int{c}) : std::string(1, c);
    }
  }
  return result + quote;
}

}  // namespace

Value::Value(std::string text) : size_(text.size() + 1) {
  if (text.size() > kLongestText) throw UserError("a string is longer than {}", human_bytes(kLongestText));
  content_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items) {
  if (items.size() > kLongestList) throw UserError("a list has more than {} items", kLongestList);
  for (const Value& item : items) hold(item);
  content_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) {
  for (const auto& [key, value] : entries) {
    hold(key);
    hold(value);
  }
  content_ = std::make_shared<const Dict>(std::move(entries));
}

void Value::hold(const Value& part) {
  // It could come to hold itself.
  if (part.is(Kind::space) || part.is(Kind::function)) throw UserError("a namespace or a function cannot be stored");
  depth_ = std::max(depth_, part.depth_ + 1);
  size_ += part.size_;
  if (depth_ > kDeepest || size_ > kLongestText) throw UserError("a value is too large or too deeply nested");
}

Value Value::function(Function call) {
  Value value;
  value.content_ = std::make_shared<const Function>(std::move(call));
  return value;
}

Value Value::space(Dict entries) {
  Value value;
  value.content_ = std::make_shared<Dict>(Value(std::move(entries)).dict());
  return value;
}

void Value::refuse(std::string_view expected) const {
  if (is(undefined)) throw UserError("expected {}, not an undefined value", expected);
  throw UserError("expected {}, not {}", expected, repr().substr(0, 80));
}

std::int64_t Value::integer() const {
  if (!is_whole()) refuse("an integer");
  return is(boolean) ? std::int64_t{std::get<bool>(content_)} : std::get<std::int64_t>(content_);
}

double Value::real() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer()) : std::get<double>(content_);
}

const std::string& Value::string() const {
  if (!is(Kind::string)) refuse("a string");
  return *std::get<std::shared_ptr<const std::string>>(content_);
}

const Dict& Value::dict() const {
  if (is(Kind::space)) return *std::get<std::shared_ptr<Dict>>(content_);
  if (!is(Kind::dict)) refuse("a mapping");
  return *std::get<std::shared_ptr<const Dict>>(content_);
}

List Value::items() const {
  if (is(list)) return *std::get<std::shared_ptr<const List>>(content_);
  List found;
  if (is(Kind::string)) {
    for (const std::string_view character : characters(string())) found.emplace_back(character);
  } else if (is(Kind::dict)) {
    for (const auto& [key, value] : dict()) found.push_back(key);
  } else if (!is(undefined)) {
    refuse("a list");
  }
  return found;
}

Value Value::call(const Arguments& arguments) const {
  if (!is(Kind::function)) refuse("a function");
  return (*std::get<std::shared_ptr<const Function>>(content_))(arguments);
}

void Value::set_attribute(const std::string& name, Value value) const {
  if (!is(Kind::space)) refuse("a namespace");
  Value().hold(value);
  set_entry(*std::get<std::shared_ptr<Dict>>(content_), name, std::move(value));
}

bool Value::truth() const {
  if (is_number()) return real() != 0;
  return kind() >= Kind::function || size_ > 1;
}

std::string Value::str() const { return is(Kind::string) ? string() : is(undefined) ? "" : repr(); }

std::string Value::repr() const {
  const auto entry = [](const auto& pair) { return pair.first.repr() + ": " + pair.second.repr(); };
  switch (kind()) {
    case undefined: return "Undefined";
    case none: return "None";
    case boolean: return truth() ? "True" : "False";
    case Kind::integer: return std::to_string(integer());
    case Kind::real: {
      const std::string digits = fmt::format("{}", real());
      return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
    }
    case Kind::string: return quoted(string());
    case list: return "[" + join(items(), ", ", &Value::repr) + "]";
    case Kind::function: return "<function>";
    default: return "{" + join(dict(), ", ", entry) + "}";
  }
}

Value Value::at(const Value& key) const {
  if (is(undefined)) throw UserError("an undefined value has no {}", key.repr());
  if (is(Kind::dict) || is(Kind::space)) {
    const auto found = std::ranges::find(dict(), key, &Dict::value_type::first);
    return found == dict().end() ? Value() : found->second;
  }
  if (!key.is_whole() || (!is(list) && !is(Kind::string))) return {};
  const List made = is(list) ? List() : items();
  const List& all = is(list) ? *std::get<std::shared_ptr<const List>>(content_) : made;
  const std::int64_t position = key.integer() < 0 ? key.integer() + std::ssize(all) : key.integer();
  return position >= 0 && position < std::ssize(all) ? all[position] : Value();
}

bool Value::operator==(const Value& other) const {
  if (is_whole() && other.is_whole()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind() != other.kind()) return false;
  if (is(Kind::string)) return string() == other.string();
  if (is(list)) return items() == other.items();
  if (is(Kind::dict)) return std::ranges::is_permutation(dict(), other.dict());
  return content_ == other.content_;
}

Value Arguments::get(std::size_t position, std::string_view name, const Value& otherwise) const {
  if (position < positional.size()) return positional[position];
  const auto found = std::ranges::find(named, Value(name), &Dict::value_type::first);
  return found == named.end() ? otherwise : found->second;
}

void set_entry(Dict& dict, const Value& key, Value value) {
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  (found == dict.end() ? dict.emplace_back(key, Value()) : *found).second = std::move(value);
}

}  // namespace planish::text::jinja
