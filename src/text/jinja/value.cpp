#include "text/jinja/value.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;

void print_quoted(const std::string& text, BudgetedText& result) {
  const std::string_view quote =
      text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? "\"" : "'";
  result += quote;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = take_character(rest);
    const std::int32_t code = first_code(character);
    if (const std::size_t escape = std::string_view("\n\r\t").find(character); escape != std::string_view::npos) {
      result += std::string{'\\', "nrt"[escape]};
    } else if (character == quote || character == "\\") {
      (result += "\\") += character;
    } else if (code < 0 || is_printable(code)) {
      // A byte that is no character stays as it is, since the tokenizer marks quoted text with one.
      result += character;
    } else {
      const int size = code <= 0xff ? 0 : code <= 0xffff ? 1 : 2;
      result += fmt::format("\\{}{:0{}x}", "xuU"[size], code, 2 << size);
    }
  }
  result += quote;
}

void check_count(std::size_t items) {
  if (items > longest_list()) throw UserError("a list has more than {} items", longest_list());
}

}  // namespace

TemplateValue::TemplateValue(std::string text) : size_(text.size() + 1) {
  content_ = std::allocate_shared<BudgetedText>(Charged<BudgetedText>(), std::move(text));
}

TemplateValue::TemplateValue(List items) {
  check_count(items.size());
  for (const TemplateValue& item : items) hold(item);
  content_ = std::allocate_shared<List>(Charged<List>(), std::move(items));
}

TemplateValue::TemplateValue(Dict entries) {
  for (const auto& [key, value] : entries) {
    hold(key);
    hold(value);
  }
  content_ = std::shared_ptr<const Dict>(std::allocate_shared<Dict>(Charged<Dict>(), std::move(entries)));
}

void TemplateValue::hold(const TemplateValue& part) {
  // A container could otherwise come to hold itself.
  if (part.is(Kind::space) || part.is(Kind::function)) throw UserError("a namespace or a function cannot be stored");
  depth_ = std::max(depth_, part.depth_ + 1);
  size_ += part.size_;
  if (depth_ > kDeepest) throw UserError("a value is nested more than {} deep", kDeepest);
  if (size_ > kLongestText) throw UserError("a value holds more than {} bytes", kLongestText);
}

TemplateValue TemplateValue::varied(TemplateValue value, Variety variety) {
  value.variety_ = variety;
  return value;
}

TemplateValue TemplateValue::tuple(List items) { return varied(std::move(items), Variety::tuple); }
TemplateValue TemplateValue::generator(List items) { return varied(std::move(items), Variety::generator); }
TemplateValue TemplateValue::markup(std::string text) { return varied(std::move(text), Variety::markup); }

TemplateValue TemplateValue::with_items(List items) const {
  return is_tuple() ? tuple(std::move(items)) : TemplateValue(std::move(items));
}

TemplateValue TemplateValue::function(Function call) {
  TemplateValue value;
  value.content_ = std::make_shared<const Function>(std::move(call));
  return value;
}

TemplateValue TemplateValue::space(Dict entries) {
  TemplateValue value;
  value.content_ = std::make_shared<Dict>(TemplateValue(std::move(entries)).dict());
  return value;
}

void TemplateValue::refuse(std::string_view expected) const {
  if (is(undefined)) throw UserError("expected {}, not an undefined value", expected);
  throw UserError("expected {}, not {}", expected, repr().substr(0, 80));
}

std::int64_t TemplateValue::integer() const {
  if (!is_whole()) refuse("an integer");
  return is(boolean) ? std::int64_t{std::get<bool>(content_)} : std::get<std::int64_t>(content_);
}

double TemplateValue::real() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer()) : std::get<double>(content_);
}

const std::string& TemplateValue::string() const {
  if (!is(Kind::string)) refuse("a string");
  return std::get<std::shared_ptr<const BudgetedText>>(content_)->str();
}

const Dict& TemplateValue::dict() const {
  if (is(Kind::space)) return *std::get<std::shared_ptr<Dict>>(content_);
  if (!is(Kind::dict)) refuse("a mapping");
  return *std::get<std::shared_ptr<const Dict>>(content_);
}

List TemplateValue::items() const {
  if (is(list)) return *std::get<std::shared_ptr<const List>>(content_);
  List found;
  if (is(Kind::string)) {
    for (std::string_view rest = string(); !rest.empty(); check_count(found.size()))
      found.emplace_back(take_character(rest));
  } else if (is(Kind::dict)) {
    for (const auto& [key, value] : dict()) found.push_back(key);
  } else if (!is(undefined)) {
    refuse("a list");
  }
  return found;
}

std::int64_t TemplateValue::length() const {
  if (is(list)) return std::ssize(*std::get<std::shared_ptr<const List>>(content_));
  if (!is(Kind::string)) return std::ssize(items());
  spend(string().size() / 8);
  std::int64_t count = 0;
  for (std::string_view rest = string(); !rest.empty(); ++count) take_character(rest);
  return count;
}

TemplateValue TemplateValue::call(const Arguments& arguments) const {
  if (!is(Kind::function)) refuse("a function");
  return (*std::get<std::shared_ptr<const Function>>(content_))(arguments);
}

void TemplateValue::set_attribute(const std::string& name, TemplateValue value) const {
  if (!is(Kind::space)) refuse("a namespace");
  TemplateValue().hold(value);
  set_entry(*std::get<std::shared_ptr<Dict>>(content_), name, std::move(value));
}

bool TemplateValue::truth() const {
  if (is_number()) return real() != 0;
  return kind() >= Kind::function || variety_ == Variety::generator || size_ > 1;
}

std::string TemplateValue::str() const {
  if (!is(Kind::string)) return is(undefined) ? "" : repr();
  spend_on(string().size());
  return string();
}

std::string TemplateValue::repr() const {
  BudgetedText text;
  print(text);
  return text.str();
}

void TemplateValue::print(BudgetedText& text) const {
  spend(2);
  std::string_view separator;
  switch (kind()) {
    case undefined: text += "Undefined"; break;
    case none: text += "None"; break;
    case boolean: text += truth() ? "True" : "False"; break;
    case Kind::integer: text += std::to_string(integer()); break;
    case Kind::real: {
      const std::string digits = fmt::format("{}", real());
      text += digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
      break;
    }
    case Kind::string: print_quoted(string(), text); break;
    case Kind::function: text += "<function>"; break;
    case list:
      text += is_tuple() ? "(" : "[";
      for (const TemplateValue& item : items()) item.print(text += std::exchange(separator, ", "));
      text += !is_tuple() ? "]" : length() == 1 ? ",)" : ")";
      break;
    default:
      text += "{";
      for (const auto& [key, value] : dict()) {
        key.print(text += std::exchange(separator, ", "));
        value.print(text += ": ");
      }
      text += "}";
  }
}

TemplateValue TemplateValue::at(const TemplateValue& key) const {
  if (is(undefined)) throw UserError("an undefined value has no {}", key.repr());
  if (is(Kind::dict) || is(Kind::space)) {
    const auto found = std::ranges::find(dict(), key, &Dict::value_type::first);
    return found == dict().end() ? TemplateValue() : found->second;
  }
  if (!key.is_whole() || (!is(list) && !is(Kind::string))) return {};
  const std::int64_t position = key.integer() < 0 ? key.integer() + length() : key.integer();
  if (position < 0) return {};
  if (is(list))
    return position < length() ? (*std::get<std::shared_ptr<const List>>(content_))[position] : TemplateValue();
  std::string_view rest = skip_characters(string(), position);
  return rest.empty() ? TemplateValue() : TemplateValue(take_character(rest));
}

bool TemplateValue::operator==(const TemplateValue& other) const {
  spend_on(is(Kind::string) && size_ == other.size_ ? size_ : 0);
  if (is_whole() && other.is_whole()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind() != other.kind()) return false;
  if (is(Kind::string)) return string() == other.string();
  if (is(list)) return is_tuple() == other.is_tuple() && items() == other.items();
  if (is(Kind::dict)) return std::ranges::is_permutation(dict(), other.dict());
  return content_ == other.content_;
}

TemplateValue Arguments::get(std::size_t position, std::string_view name, const TemplateValue& otherwise) const {
  if (position < positional.size()) return positional[position];
  if (named.empty()) return otherwise;
  const auto found = std::ranges::find(named, TemplateValue(name), &Dict::value_type::first);
  return found == named.end() ? otherwise : found->second;
}

std::string_view skip_characters(std::string_view text, std::int64_t count) {
  spend(std::min<std::size_t>(count, text.size()) / 8);
  for (; count > 0 && !text.empty(); --count) take_character(text);
  return text;
}

std::size_t find_text(std::string_view text, std::string_view part) {
  const auto* found = static_cast<const char*>(::memmem(text.data(), text.size(), part.data(), part.size()));
  const std::size_t passed = found ? found - text.data() : text.size();
  spend(1 + (passed + part.size()) / 8);
  return found ? passed : std::string_view::npos;
}

std::string joined(const List& parts, std::string_view separator) {
  BudgetedText text;
  for (const TemplateValue& part : parts) (text += &part == parts.data() ? "" : separator) += part.str();
  return text.str();
}

void set_entry(Dict& dict, const TemplateValue& key, TemplateValue value) {
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  (found == dict.end() ? dict.emplace_back(key, TemplateValue()) : *found).second = std::move(value);
}

}  // namespace planish::text::jinja
