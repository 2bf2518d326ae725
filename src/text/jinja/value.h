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

class TemplateValue;
using List = std::vector<TemplateValue, Charged<TemplateValue>>;
/// In the order of insertion.
using Dict = std::vector<std::pair<TemplateValue, TemplateValue>, Charged<std::pair<TemplateValue, TemplateValue>>>;
struct Arguments;
using Function = std::function<TemplateValue(const Arguments&)>;

class TemplateValue {
 public:
  enum class Kind : std::uint8_t { undefined, none, boolean, integer, real, string, list, dict, function, space };

  TemplateValue() = default;
  TemplateValue(std::nullptr_t) : content_(nullptr) {}
  TemplateValue(bool truth) : content_(truth) {}
  TemplateValue(std::int64_t number) : content_(number) {}
  TemplateValue(double number) : content_(number) {}
  TemplateValue(std::string text);
  TemplateValue(std::string_view text) : TemplateValue(std::string(text)) {}
  TemplateValue(const char* text) : TemplateValue(std::string(text)) {}
  TemplateValue(List items);
  TemplateValue(Dict entries);
  /// A list that prints in parentheses, and equals only other tuples.
  static TemplateValue tuple(List items);
  /// What filters such as `select` give. In Jinja that is a generator, so it is true even if it is empty.
  static TemplateValue generator(List items);
  /// A string that the filter `safe` has marked. Whatever + joins to it is escaped for HTML.
  static TemplateValue markup(std::string text);
  static TemplateValue function(Function call);
  /// A namespace, the one kind of value that can be changed.
  static TemplateValue space(Dict entries);

  Kind kind() const { return static_cast<Kind>(content_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is_absent() const { return is(Kind::undefined) || is(Kind::none); }
  bool is_tuple() const { return variety_ == Variety::tuple; }
  bool is_markup() const { return variety_ == Variety::markup; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }

  // Each throws UserError for a value of another kind.
  std::int64_t integer() const;
  double real() const;
  const std::string& string() const;
  const Dict& dict() const;
  /// What a loop goes over: items, keys or characters.
  List items() const;
  /// Makes a tuple of `items` if this value is one, and otherwise a list.
  TemplateValue with_items(List items) const;
  std::int64_t length() const;
  TemplateValue call(const Arguments& arguments) const;
  void set_attribute(const std::string& name, TemplateValue value) const;

  bool truth() const;
  std::string str() const;
  std::string repr() const;
  /// Undefined if there is no such key or position.
  TemplateValue at(const TemplateValue& key) const;
  bool operator==(const TemplateValue& other) const;

 private:
  enum class Variety : std::uint8_t { plain, tuple, generator, markup };

  static TemplateValue varied(TemplateValue value, Variety variety);
  [[noreturn]] void refuse(std::string_view expected) const;
  void hold(const TemplateValue& part);
  void print(BudgetedText& text) const;

  std::variant<std::monostate, std::nullptr_t, bool, std::int64_t, double, std::shared_ptr<const BudgetedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<const Function>,
               std::shared_ptr<Dict>>
      content_;
  Variety variety_ = Variety::plain;
  int depth_ = 0;
  std::size_t size_ = 1;  ///< About how long the value is when printed, counting a shared part each time.
};

struct Arguments {
  List positional;
  Dict named;

  TemplateValue get(std::size_t position, std::string_view name, const TemplateValue& otherwise = {}) const;
};

/// `text` without its first `count` characters.
std::string_view skip_characters(std::string_view text, std::int64_t count);
/// As `text.find`, in linear time.
std::size_t find_text(std::string_view text, std::string_view part);
std::string joined(const List& parts, std::string_view separator);

void set_entry(Dict& dict, const TemplateValue& key, TemplateValue value);

bool is_less(const TemplateValue& a, const TemplateValue& b);
/// `symbol` is as in a template: "+", "<=", "in", "~".
TemplateValue apply_operator(std::string_view symbol, const TemplateValue& a, const TemplateValue& b);
/// Python's whole[start:stop:step], each of whose parts may be absent.
TemplateValue slice(const TemplateValue& whole, const TemplateValue& start, const TemplateValue& stop,
                    const TemplateValue& step);

}  // namespace planish::text::jinja
