// The values of a template, which behave as Python's do.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/budget.h"

namespace planish::text::jinja {

class Value;
using List = std::vector<Value, Charged<Value>>;
/// In the order of insertion.
using Dict = std::vector<std::pair<Value, Value>, Charged<std::pair<Value, Value>>>;
struct Arguments;
using Function = std::function<Value(const Arguments&)>;

class Value {
 public:
  enum class Kind : std::uint8_t { undefined, none, boolean, integer, real, string, list, dict, function, space };

  Value() = default;
  Value(std::nullptr_t) : content_(nullptr) {}
  Value(bool truth) : content_(truth) {}
  Value(std::int64_t number) : content_(number) {}
  Value(double number) : content_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items);
  Value(Dict entries);
  static Value function(Function call);
  /// A namespace, the one kind of value that can be changed.
  static Value space(Dict entries);

  Kind kind() const { return static_cast<Kind>(content_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }

  // Each throws UserError for a value of another kind.
  std::int64_t integer() const;
  double real() const;
  const std::string& string() const;
  const Dict& dict() const;
  /// What a loop goes over: items, keys or characters.
  List items() const;
  std::int64_t length() const;
  Value call(const Arguments& arguments) const;
  void set_attribute(const std::string& name, Value value) const;

  bool truth() const;
  std::string str() const;
  std::string repr() const;
  /// Undefined if there is no such key or position.
  Value at(const Value& key) const;
  bool operator==(const Value& other) const;

 private:
  [[noreturn]] void refuse(std::string_view expected) const;
  void hold(const Value& part);
  void print(Text& text) const;

  std::variant<std::monostate, std::nullptr_t, bool, std::int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<const Function>,
               std::shared_ptr<Dict>>
      content_;
  int depth_ = 0;
  std::size_t size_ = 1;  ///< About how long it is in print, however much of it is shared.
};

struct Arguments {
  List positional;
  Dict named;

  Value get(std::size_t position, std::string_view name, const Value& otherwise = {}) const;
};

/// Counted in characters.
std::string_view skip_characters(std::string_view text, std::int64_t count);
/// As `text.find`, in linear time.
std::size_t find_text(std::string_view text, std::string_view part);
std::string joined(const List& parts, std::string_view separator);

void set_entry(Dict& dict, const Value& key, Value value);

/// `symbol` is as in a template: "+", "<=", "in", "~".
Value apply_operator(std::string_view symbol, const Value& a, const Value& b);
/// The last three may be undefined.
Value slice(const Value& whole, const Value& start, const Value& stop, const Value& step);

}  // namespace planish::text::jinja
