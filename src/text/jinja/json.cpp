// Template values as JSON text.
#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/unicode.h"

namespace planish::text::jinja {
namespace {

using enum TemplateValue::Kind;

/// A number, a bool or none as JSON spells it, or a string without its quotes.
std::string plain_text(const TemplateValue& x) {
  if (x.is(none)) return "null";
  if (x.is(boolean)) return x.truth() ? "true" : "false";
  return x.is_number() ? x.str() : x.string();
}

TemplateValue with_sorted_keys(const TemplateValue& x) {
  Dict entries;
  for (const TemplateValue& entry : apply_filter("dictsort", x, {{}, {{"case_sensitive", true}}}).items())
    entries.emplace_back(entry.at(std::int64_t{0}), entry.at(std::int64_t{1}));
  return entries;
}

class JsonPrinter {
 public:
  explicit JsonPrinter(const Arguments& arguments)
      : is_ascii_(arguments.get(0, "ensure_ascii").truth()), sorts_keys_(arguments.get(3, "sort_keys").truth()) {
    if (const TemplateValue width = arguments.get(1, "indent"); !width.is_absent()) {
      line_break_ = "\n";
      indent_ = indentation(width);
      comma_ = ",";
    }
    if (const TemplateValue separators = arguments.get(2, "separators"); !separators.is_absent()) {
      comma_ = separators.at(std::int64_t{0}).string();
      colon_ = separators.at(std::int64_t{1}).string();
    }
  }

  std::string text_of(const TemplateValue& x) {
    print(x, line_break_);
    return json_.str();
  }

 private:
  void print(const TemplateValue& x, const std::string& margin) {
    if (x.is(string)) {
      print_string(x.string());
    } else if (x.is(list) || x.is(dict)) {
      print_container(x.is(dict) && sorts_keys_ ? with_sorted_keys(x) : x, margin);
    } else {
      json_ += plain_text(x);
    }
  }

  void print_container(const TemplateValue& x, const std::string& margin) {
    const BudgetedText inner(margin + indent_);
    const List items = x.items();
    json_ += x.is(list) ? "[" : "{";
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) json_ += comma_;
      json_ += inner.str();
      if (x.is(dict)) {
        print_string(plain_text(items[i]));
        json_ += colon_;
      }
      print(x.is(list) ? items[i] : x.dict()[i].second, inner.str());
    }
    if (!items.empty()) json_ += margin;
    json_ += x.is(list) ? "]" : "}";
  }

  /// A byte that is no character stays as it is, since the tokenizer marks quoted text with one.
  void print_string(std::string_view text) {
    json_ += "\"";
    while (!text.empty()) {
      const std::string_view character = take_character(text);
      const std::int32_t code = first_code(character);
      if (const std::size_t escape = std::string_view("\"\\\b\f\n\r\t").find(character[0]);
          escape != std::string_view::npos) {
        json_ += std::string{'\\', "\"\\bfnrt"[escape]};
      } else if (code < 0 || (code >= ' ' && (code <= '~' || !is_ascii_))) {
        json_ += character;
      } else if (code < 0x10000) {
        json_ += fmt::format("\\u{:04x}", code);
      } else {
        json_ += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
      }
    }
    json_ += "\"";
  }

  bool is_ascii_;
  bool sorts_keys_;
  std::string line_break_;
  std::string indent_;
  std::string comma_ = ", ";
  std::string colon_ = ": ";
  BudgetedText json_;
};

}  // namespace

TemplateValue to_json(const TemplateValue& x, const Arguments& arguments) { return JsonPrinter(arguments).text_of(x); }

}  // namespace planish::text::jinja
