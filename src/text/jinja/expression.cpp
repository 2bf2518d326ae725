// Each function parses one level of precedence, and returns a closure that evaluates it.
#include "text/jinja/expression.h"

#include <algorithm>
#include <array>

#include "text/jinja/builtins.h"

namespace planish::text::jinja {
namespace {

using Kind = Lexeme::Kind;
using ArgumentList = std::function<Arguments(const TemplateScope&)>;

Expression constant(const TemplateValue& value) {
  return [value](const TemplateScope&) { return value; };
}

/// Makes an expression cheap to copy. Closures that held their operands by value would take quadratic time to build.
Expression shared(Expression expression) {
  return [held = std::make_shared<const Expression>(std::move(expression))](const TemplateScope& scope) {
    const Level level;
    return (*held)(scope);
  };
}

Expression list_of(const std::vector<Expression>& items, bool is_tuple) {
  return shared([items, is_tuple](const TemplateScope& scope) {
    List values;
    for (const Expression& item : items) values.push_back(item(scope));
    return is_tuple ? TemplateValue::tuple(std::move(values)) : TemplateValue(std::move(values));
  });
}

template <class Item>
void parse_until(Lexer& lexer, std::string_view closer, const Item& item) {
  while (!lexer.accept(closer)) {
    item();
    if (!lexer.sees(closer)) lexer.expect(",");
  }
}

/// Empty unless a parenthesis follows.
ArgumentList parse_arguments(Lexer& lexer) {
  std::vector<std::pair<std::string, Expression>> given;
  if (lexer.accept("(")) {
    parse_until(lexer, ")", [&] {
      const std::string name = lexer.sees("=", 1) ? lexer.expect_name() : "";
      if (!name.empty()) lexer.expect("=");
      given.emplace_back(name, parse_item(lexer));
    });
  }
  return [given](const TemplateScope& scope) {
    Arguments arguments;
    for (const auto& [name, value] : given) {
      name.empty() ? arguments.positional.push_back(value(scope)) : set_entry(arguments.named, name, value(scope));
    }
    return arguments;
  };
}

Expression parse_dict(Lexer& lexer) {
  std::vector<std::pair<Expression, Expression>> entries;
  parse_until(lexer, "}", [&] {
    const Expression key = parse_item(lexer);
    lexer.expect(":");
    entries.emplace_back(key, parse_item(lexer));
  });
  return shared([entries](const TemplateScope& scope) {
    Dict dict;
    for (const auto& [key, value] : entries) set_entry(dict, key(scope), value(scope));
    return TemplateValue(std::move(dict));
  });
}

Expression parse_atom(Lexer& lexer) {
  if (lexer.accept("true") || lexer.accept("True")) return constant(true);
  if (lexer.accept("false") || lexer.accept("False")) return constant(false);
  if (lexer.accept("none") || lexer.accept("None")) return constant(nullptr);
  if (lexer.peek().kind == Kind::name)
    return [name = lexer.take().text](const TemplateScope& scope) { return scope.find(name); };
  if (lexer.peek().kind == Kind::number) {
    const std::string digits = lexer.take().text;
    return constant(apply_filter(digits.find_first_of(".eE") == std::string::npos ? "int" : "float", digits, {}));
  }
  if (lexer.peek().kind == Kind::string) {
    std::string text;
    while (lexer.peek().kind == Kind::string) text += lexer.take().text;
    return constant(text);
  }
  if (lexer.accept("{")) return parse_dict(lexer);
  if (lexer.accept("[")) {
    std::vector<Expression> items;
    parse_until(lexer, "]", [&] { items.push_back(parse_item(lexer)); });
    return list_of(items, false);
  }
  if (!lexer.accept("(")) lexer.refuse("a value");
  Expression inner = lexer.sees(")") ? list_of({}, true) : parse_expression(lexer);
  lexer.expect(")");
  return inner;
}

Expression parse_subscript(Lexer& lexer, const Expression& x) {
  std::array<Expression, 3> parts{constant({}), constant({}), constant({})};
  std::size_t count = 0;
  do {
    if (!lexer.sees(":") && !lexer.sees("]")) parts[count] = parse_item(lexer);
  } while (++count < parts.size() && lexer.accept(":"));
  lexer.expect("]");
  if (count == 1) return [x, key = parts[0]](const TemplateScope& scope) { return get_item(x(scope), key(scope)); };
  return [x, parts](const TemplateScope& scope) {
    return slice(x(scope), parts[0](scope), parts[1](scope), parts[2](scope));
  };
}

Expression parse_member(Lexer& lexer, const Expression& x) {
  if (lexer.peek().kind == Kind::number)
    return [x, key = parse_atom(lexer)](const TemplateScope& scope) { return x(scope).at(key(scope)); };
  const std::string name = lexer.expect_name();
  if (!lexer.sees("(")) return [x, name](const TemplateScope& scope) { return get_attribute(x(scope), name); };
  return [x, name, arguments = parse_arguments(lexer)](const TemplateScope& scope) {
    return call_method(name, x(scope), arguments(scope));
  };
}

Expression parse_postfix(Lexer& lexer) {
  for (Expression x = parse_atom(lexer);; lexer.descend()) {
    if (lexer.accept(".")) {
      x = shared(parse_member(lexer, x));
    } else if (lexer.accept("[")) {
      x = shared(parse_subscript(lexer, x));
    } else if (lexer.sees("(")) {
      x = shared([x, arguments = parse_arguments(lexer)](const TemplateScope& scope) {
        return x(scope).call(arguments(scope));
      });
    } else {
      return x;
    }
  }
}

Expression parse_test(Lexer& lexer, const Expression& x) {
  const bool is_negated = lexer.accept("not");
  const std::string name = lexer.expect_name();
  const auto ends_test = [&](const char* word) { return lexer.sees(word); };
  const bool has_bare_argument = lexer.peek().kind == Kind::symbol
                                     ? lexer.sees("[")
                                     : std::ranges::none_of(std::array{"else", "or", "and", "if"}, ends_test);
  ArgumentList arguments = parse_arguments(lexer);
  if (has_bare_argument)
    arguments = [only = parse_postfix(lexer)](const TemplateScope& scope) { return Arguments{{only(scope)}}; };
  return [=](const TemplateScope& scope) {
    return TemplateValue(apply_test(name, x(scope), arguments(scope)) != is_negated);
  };
}

Expression binary(const std::string& symbol, const Expression& a, const Expression& b) {
  return shared([=](const TemplateScope& scope) {
    TemplateValue first = a(scope);
    if (symbol != "and" && symbol != "or") return apply_operator(symbol, first, b(scope));
    return first.truth() == (symbol == "or") ? first : b(scope);
  });
}

Expression parse_signed(Lexer& lexer) {
  if (!lexer.sees("-") && !lexer.sees("+")) return parse_postfix(lexer);
  lexer.descend();
  const std::string sign = lexer.take().text;
  return binary(sign, constant(std::int64_t{0}), parse_signed(lexer));
}

const std::vector<std::vector<std::string_view>> kLevels{
    {"or"}, {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
constexpr std::size_t kComparisonLevel = 2;

Expression parse_level(Lexer& lexer, std::size_t level) {
  if (level == kLevels.size()) {
    const int depth = lexer.descend();
    Expression x = parse_filters(lexer, parse_signed(lexer));
    lexer.ascend_to(depth);
    return x;
  }
  if (level == kComparisonLevel && lexer.accept("not")) {
    lexer.descend();
    return shared(
        [x = parse_level(lexer, level)](const TemplateScope& scope) { return TemplateValue(!x(scope).truth()); });
  }
  Expression x = parse_level(lexer, level + 1);
  for (Expression last;; lexer.descend()) {
    const bool is_negated = level == kComparisonLevel && lexer.sees("in", 1) && lexer.accept("not");
    if (std::ranges::none_of(kLevels[level], [&](std::string_view symbol) { return lexer.sees(symbol); })) return x;
    const std::string symbol = (is_negated ? "not " : "") + lexer.take().text;
    const Expression next = parse_level(lexer, level + 1);
    x = level == kComparisonLevel && last ? binary("and", x, binary(symbol, last, next)) : binary(symbol, x, next);
    last = next;
  }
}

Expression parse_choice(Lexer& lexer, bool takes_if) {
  const int depth = lexer.descend();
  Expression x = parse_level(lexer, 0);
  for (; takes_if && lexer.accept("if"); lexer.descend()) {
    const Expression condition = parse_level(lexer, 0);
    const Expression otherwise = lexer.accept("else") ? parse_item(lexer) : constant({});
    x = shared([=](const TemplateScope& scope) { return condition(scope).truth() ? x(scope) : otherwise(scope); });
  }
  lexer.ascend_to(depth);
  return x;
}

}  // namespace

TemplateValue TemplateScope::find(const std::string& name) const {
  for (const TemplateScope* scope = this; scope != nullptr; scope = scope->outer) {
    spend_on(name.size());
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
  }
  return {};
}

void TemplateScope::set(const std::string& name, TemplateValue value) {
  spend_on(name.size());
  variables[name] = std::move(value);
}

Expression parse_filter_call(Lexer& lexer, const Expression& operand) {
  const std::string name = lexer.expect_name();
  return shared([operand, name, arguments = parse_arguments(lexer)](const TemplateScope& scope) {
    return apply_filter(name, operand(scope), arguments(scope));
  });
}

Expression parse_filters(Lexer& lexer, Expression operand) {
  for (;; lexer.descend()) {
    if (lexer.accept("is")) {
      operand = shared(parse_test(lexer, operand));
    } else if (lexer.accept("|")) {
      operand = parse_filter_call(lexer, operand);
    } else {
      return operand;
    }
  }
}

Expression parse_item(Lexer& lexer) { return parse_choice(lexer, true); }

Expression parse_expression(Lexer& lexer, bool takes_if) {
  std::vector<Expression> items{parse_choice(lexer, takes_if)};
  if (!lexer.sees(",")) return items[0];
  while (lexer.accept(",") && !lexer.sees(")")) items.push_back(parse_choice(lexer, takes_if));
  return list_of(items, true);
}

}  // namespace planish::text::jinja
