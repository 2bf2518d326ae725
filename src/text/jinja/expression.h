#pragma once

#include <map>

#include "text/jinja/lexer.h"
#include "text/jinja/value.h"

namespace planish::text::jinja {

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string, Value, std::less<>, Charged<std::pair<const std::string, Value>>> variables = {};

  Value find(const std::string& name) const;
  void set(const std::string& name, Value value);
};

using Expression = std::function<Value(const Scope&)>;

/// Commas make a list. Without `takes_if`, an "if" is left to the statement.
Expression parse_expression(Lexer& lexer, bool takes_if = true);
/// Stops at a comma.
Expression parse_item(Lexer& lexer);
/// Any number of "| filter(...)" after `operand`.
Expression parse_filters(Lexer& lexer, Expression operand);

}  // namespace planish::text::jinja
