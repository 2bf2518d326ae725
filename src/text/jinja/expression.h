#pragma once

#include <map>

#include "text/jinja/lexer.h"
#include "text/jinja/value.h"

namespace planish::text::jinja {

struct TemplateScope {
  const TemplateScope* outer = nullptr;
  std::map<std::string, TemplateValue, std::less<>, Charged<std::pair<const std::string, TemplateValue>>> variables =
      {};

  TemplateValue find(const std::string& name) const;
  void set(const std::string& name, TemplateValue value);
};

using Expression = std::function<TemplateValue(const TemplateScope&)>;

/// Parses an expression, in which commas make a list. Without `takes_if`, a trailing "if" is left to the statement.
Expression parse_expression(Lexer& lexer, bool takes_if = true);
/// Parses one item of a list, up to a comma.
Expression parse_item(Lexer& lexer);
/// One "filter(...)", applied to `operand`.
Expression parse_filter_call(Lexer& lexer, const Expression& operand);
/// Any number of "| filter(...)" after `operand`.
Expression parse_filters(Lexer& lexer, Expression operand);

}  // namespace planish::text::jinja
