#include "text/jinja/template.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/expression.h"

namespace planish::text::jinja {
namespace {

enum class Flow : std::uint8_t { onward, next_item, leave_loop };
using Statement = std::function<Flow(TemplateScope&, BudgetedText& output)>;
using MacroBody = std::function<TemplateValue(const TemplateScope& home, const Arguments&)>;
using Names = std::vector<std::string>;

constexpr int kDeepestCalls = 64;

/// The state of one rendering.
struct Rendering {
  int line = 1;
  int calls = 0;
};

void bind_names(TemplateScope& scope, const Names& names, const TemplateValue& value) {
  const List parts = names.size() == 1 ? List{value} : value.items();
  if (parts.size() != names.size()) throw UserError("{} names are given {} values", names.size(), parts.size());
  for (std::size_t i = 0; i < names.size(); ++i) scope.set(names[i], parts[i]);
}

TemplateValue loop_state(const List& items, std::int64_t at) {
  static const auto kKeys = std::to_array<TemplateValue>(
      {"index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem"});
  const std::int64_t count = std::ssize(items);
  const auto values = std::to_array<TemplateValue>({at + 1, at, count - at, count - at - 1, at == 0, at == count - 1,
                                                    count, at > 0 ? items[at - 1] : TemplateValue(),
                                                    at + 1 < count ? items[at + 1] : TemplateValue()});
  Dict state(kKeys.size());
  for (std::size_t i = 0; i < state.size(); ++i) state[i] = {kKeys[i], values[i]};
  return state;
}

TemplateValue captured(const Statement& body, TemplateScope scope) {
  BudgetedText text;
  body(scope, text);
  return text.str();
}

class TemplateParser {
 public:
  TemplateParser(std::string_view source, Rendering& progress) : lexer_(source), progress_(&progress) {}

  Statement parse_all() { return parse_block({}); }

 private:
  /// Parses statements up to the name of a tag in `closers`, or up to the template's end if `closers` is empty.
  Statement parse_block(const std::vector<std::string_view>& closers) {
    const int depth = lexer_.descend();
    const auto statements = std::make_shared<std::vector<std::pair<int, Statement>>>();
    const auto is_next = [&](std::string_view closer) { return lexer_.sees("{%") && lexer_.sees(closer, 1); };
    while (std::ranges::none_of(closers, is_next)) {
      if (lexer_.peek().kind == Lexeme::Kind::end && closers.empty()) break;
      if (lexer_.peek().kind == Lexeme::Kind::end) lexer_.refuse(fmt::format("'{}'", closers.back()));
      const int line = lexer_.peek().line;
      statements->emplace_back(line, parse_statement());
    }
    lexer_.accept("{%");
    lexer_.ascend_to(depth);
    return [statements, progress = progress_](TemplateScope& scope, BudgetedText& output) {
      const Level level;
      for (const auto& [line, statement] : *statements) {
        progress->line = line;
        spend(1);
        const Flow flow = statement(scope, output);
        if (flow != Flow::onward) return flow;
      }
      return Flow::onward;
    };
  }

  /// The rest of an opening tag, the block, and the tag that closes it.
  Statement parse_body(std::string_view closer) {
    lexer_.expect("%}");
    Statement body = parse_block({closer});
    lexer_.expect(closer);
    return body;
  }

  Statement parse_statement() {
    if (lexer_.accept("{%")) {
      Statement statement = parse_tag();
      lexer_.expect("%}");
      return statement;
    }
    Expression value;
    if (lexer_.accept("{{")) {
      value = parse_expression(lexer_);
      lexer_.expect("}}");
    } else {
      value = [text = TemplateValue(lexer_.take().text)](const TemplateScope&) { return text; };
    }
    return [value](TemplateScope& scope, BudgetedText& output) {
      output += value(scope).str();
      return Flow::onward;
    };
  }

  Statement parse_tag() {
    if (lexer_.accept("if")) return parse_if();
    if (lexer_.accept("for")) return parse_for();
    if (lexer_.accept("set")) return parse_set();
    if (lexer_.accept("macro")) return parse_macro();
    if (lexer_.accept("generation")) return parse_body("endgeneration");
    if (lexer_.accept("raw")) return parse_body("endraw");
    if (lexer_.accept("filter")) return parse_filter();
    if (lexer_.accept("with")) return parse_with();
    if (lexer_.accept("break")) return [](TemplateScope&, BudgetedText&) { return Flow::leave_loop; };
    if (lexer_.accept("continue")) return [](TemplateScope&, BudgetedText&) { return Flow::next_item; };
    lexer_.refuse("if, for, set, macro, filter, with, raw, generation, break or continue");
  }

  Statement parse_if() {
    std::vector<std::pair<Expression, Statement>> branches;
    do {
      const Expression condition = parse_expression(lexer_);
      lexer_.expect("%}");
      branches.emplace_back(condition, parse_block({"elif", "else", "endif"}));
    } while (lexer_.accept("elif"));
    if (lexer_.accept("else")) {
      branches.emplace_back(nullptr, parse_body("endif"));
    } else {
      lexer_.expect("endif");
    }
    return [branches](TemplateScope& scope, BudgetedText& output) {
      for (const auto& [condition, body] : branches) {
        spend(1);
        if (!condition || condition(scope).truth()) return body(scope, output);
      }
      return Flow::onward;
    };
  }

  Names parse_names() {
    const bool is_bracketed = lexer_.accept("(");
    Names names{lexer_.expect_name()};
    while (lexer_.accept(",")) names.push_back(lexer_.expect_name());
    if (is_bracketed) lexer_.expect(")");
    return names;
  }

  Statement parse_for() {
    const Names names = parse_names();
    lexer_.expect("in");
    const Expression sequence = parse_expression(lexer_, false);
    const Expression filter = lexer_.accept("if") ? parse_item(lexer_) : nullptr;
    lexer_.expect("%}");
    const std::size_t start = lexer_.position();
    const Statement body = parse_block({"else", "endfor"});
    // Building `loop` costs more than most bodies do.
    const bool needs_state = lexer_.has_read("loop", start);
    const Statement otherwise = lexer_.accept("else") ? parse_body("endfor") : nullptr;
    if (!otherwise) lexer_.expect("endfor");
    return [=](TemplateScope& scope, BudgetedText& output) {
      const auto scope_for = [&](const TemplateValue& item) {
        TemplateScope inner{&scope};
        bind_names(inner, names, item);
        return inner;
      };
      List items = sequence(scope).items();
      if (filter) std::erase_if(items, [&](const TemplateValue& item) { return !filter(scope_for(item)).truth(); });
      for (std::int64_t at = 0; at < std::ssize(items); ++at) {
        TemplateScope inner = scope_for(items[at]);
        if (needs_state) inner.set("loop", loop_state(items, at));
        if (body(inner, output) == Flow::leave_loop) break;
      }
      return items.empty() && otherwise ? otherwise(scope, output) : Flow::onward;
    };
  }

  Statement parse_set() {
    const Names names = parse_names();
    const std::string attribute = lexer_.accept(".") ? lexer_.expect_name() : "";
    Expression value;
    if (lexer_.accept("=")) {
      value = parse_expression(lexer_);
    } else {
      const auto body = std::make_shared<Statement>();
      value = parse_filters(lexer_, [body](const TemplateScope& scope) { return captured(*body, {&scope}); });
      *body = parse_body("endset");
    }
    return [=](TemplateScope& scope, BudgetedText&) {
      attribute.empty() ? bind_names(scope, names, value(scope))
                        : scope.find(names[0]).set_attribute(attribute, value(scope));
      return Flow::onward;
    };
  }

  Statement parse_filter() {
    const auto body = std::make_shared<Statement>();
    const Expression text = [body](const TemplateScope& scope) { return captured(*body, {&scope}); };
    const Expression value = parse_filters(lexer_, parse_filter_call(lexer_, text));
    *body = parse_body("endfilter");
    return [value](TemplateScope& scope, BudgetedText& output) {
      output += value(scope).str();
      return Flow::onward;
    };
  }

  /// Reads names, each with or without "= value", up to `closer`.
  std::vector<std::pair<std::string, Expression>> parse_bindings(std::string_view closer) {
    std::vector<std::pair<std::string, Expression>> bindings;
    for (; !lexer_.sees(closer); lexer_.accept(",")) {
      const std::string name = lexer_.expect_name();
      bindings.emplace_back(name, lexer_.accept("=") ? parse_item(lexer_) : nullptr);
    }
    return bindings;
  }

  Statement parse_with() {
    const auto bindings = parse_bindings("%}");
    return [bindings, body = parse_body("endwith")](TemplateScope& scope, BudgetedText& output) {
      TemplateScope inner{&scope};
      for (const auto& [name, value] : bindings) inner.set(name, value ? value(scope) : TemplateValue());
      return body(inner, output);
    };
  }

  Statement parse_macro() {
    const std::string name = lexer_.expect_name();
    lexer_.expect("(");
    const auto parameters = parse_bindings(")");
    lexer_.expect(")");
    const auto call =
        std::make_shared<const MacroBody>([parameters, body = parse_body("endmacro"), progress = progress_](
                                              const TemplateScope& home, const Arguments& arguments) {
          if (++progress->calls > kDeepestCalls)
            throw UserError("macros call each other more than {} deep", kDeepestCalls);
          TemplateScope inner{&home};
          for (std::size_t i = 0; i < parameters.size(); ++i) {
            const auto& [parameter, usual] = parameters[i];
            inner.set(parameter, arguments.get(i, parameter, usual ? usual(inner) : TemplateValue()));
          }
          TemplateValue text = captured(body, std::move(inner));
          --progress->calls;
          return text;
        });
    // A macro cannot outlive the scope that defines it, since no container or namespace may hold a function.
    return [name, call](TemplateScope& scope, BudgetedText&) {
      scope.set(name, TemplateValue::function(
                          [call, home = &scope](const Arguments& arguments) { return (*call)(*home, arguments); }));
      return Flow::onward;
    };
  }

  Lexer lexer_;
  Rendering* progress_;
};

}  // namespace

std::string render(std::string_view source, const Dict& variables, std::int64_t most_steps,
                   std::size_t longest_message) {
  const Budget budget(most_steps, longest_message);
  TemplateScope top;
  for (const Dict& given : {global_functions(), variables}) {
    for (const auto& [name, value] : given) top.set(name.string(), value);
  }
  Rendering progress;
  const Statement body = TemplateParser(source, progress).parse_all();
  BudgetedText output;
  try {
    body(top, output);
  } catch (const UserError& error) {
    throw UserError("line {}: {}", progress.line, error.what());
  }
  return output.str();
}

}  // namespace planish::text::jinja
