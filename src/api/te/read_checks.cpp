#include "api/te/read_checks.h"

namespace planish::te {
namespace {

/// A condition, or nothing where that is known to be false.
using Fault = std::optional<Expr>;

Fault either(const Fault& a, const Fault& b) { return a && b ? Fault(*a || *b) : (a ? a : b); }

bool is_call_of(const Expr& expr, std::string_view name) { return expr->kind == Kind::apply && expr->name == name; }

/// Adds to `facts` expressions that are not negative wherever `condition` has the value `truth`.
void collect_facts(const Expr& condition, bool truth, Shape& facts) {
  if (is_call_of(condition, "not")) collect_facts(condition->operands[0], !truth, facts);
  if (is_call_of(condition, truth ? "and" : "or")) {
    for (const Expr& operand : condition->operands) collect_facts(operand, truth, facts);
  }
  if (!is_call_of(condition, "less")) return;
  Shape sides;
  for (const Expr& side : condition->operands) {
    if (is_call_of(side, name_of(int64)) && side->operands[0]->kind == Kind::index)
      sides.push_back(side->operands[0]->index);
  }
  if (sides.size() == 2) facts.push_back(truth ? sides[1] - sides[0] - 1 : sides[0] - sides[1]);
}

/// Finds the condition under which an expression performs `read` while `margin`, its distance from the edge, is
/// negative.
class FaultFinder {
 public:
  FaultFinder(const LoopExtents& loops, const Expression& read, Expr margin)
      : loops_(loops), read_(read), margin_(std::move(margin)) {}

  Fault in_body(const Expr& body) { return follows_from(0) ? std::nullopt : in(body); }

 private:
  /// True if the margin is at least `fact`, so that it is not negative wherever `fact` is not.
  bool follows_from(const Dim& fact) const {
    if (margin_->kind != Kind::index) return false;
    const std::optional<IndexRange> range = te::range_of(margin_->index - fact, loops_);
    return provably_at_most(fact, margin_->index) || (range && provably_at_most(0, range->low));
  }

  Fault in_branch(const Expr& branch, const Expr& condition, bool truth) {
    const Fault fault = in(branch);
    if (!fault) return std::nullopt;
    Shape facts;
    collect_facts(condition, truth, facts);
    if (std::ranges::any_of(facts, [&](const Dim& fact) { return follows_from(fact); })) return std::nullopt;
    return (truth ? condition : !condition) && *fault;
  }

  Fault in(const Expr& expr) {
    if (&*expr == &read_) return margin_ < 0;
    if (const auto found = known_.find(&*expr); found != known_.end()) return found->second;
    const std::vector<Expr>& operands = expr->operands;
    Fault fault;
    if (expr->kind == Kind::choice) {
      fault = either(in(operands[0]),
                     either(in_branch(operands[1], operands[0], true), in_branch(operands[2], operands[0], false)));
    } else if (is_call_of(expr, "and") || is_call_of(expr, "or")) {
      // As in C, the second operand counts only where the first leaves the result open.
      fault = either(in(operands[0]), in_branch(operands[1], operands[0], expr->name == "and"));
    } else {
      for (const Expr& operand : operands) fault = either(fault, in(operand));
    }
    return known_[&*expr] = fault;
  }

  const LoopExtents& loops_;
  const Expression& read_;
  Expr margin_;
  std::map<const Expression*, Fault> known_;
};

/// A stage over those axes of `operation` that `fault` uses.
Tensor stage_of(const Operation& operation, Expr fault) {
  Operation check{.name = operation.name, .dtype = int32};
  std::set<std::string> symbols;
  for_each_part(fault, [&](const Expression& part, bool /*is_conditional*/) {
    part.index.collect_symbols(symbols);
    if (part.tensor && std::ranges::count(check.inputs, *part.tensor) == 0) check.inputs.push_back(*part.tensor);
  });
  for (const Axis& axis : operation.all_axes()) {
    if (!symbols.contains(symbol_of(axis))) {
      fault = fault && axis.extent() > 0;
    } else if (axis.loop().is_reduction) {
      check.reduce_axes.push_back(axis);
      check.reduction = "max";
    } else {
      check.axes.push_back(axis);
      check.shape.push_back(axis.loop().extent);
    }
  }
  check.term = cast(fault, int32);
  return Tensor(std::make_shared<const Operation>(std::move(check)));
}

}  // namespace

std::vector<ReadCheck> read_checks(const Operation& operation, const std::set<ReadAxis>& safe_reads) {
  std::vector<ReadCheck> checks;
  if (!operation.term) return checks;
  const LoopExtents loops = operation.loop_extents();
  std::set<const Expression*> seen;
  for_each_part(*operation.term, [&](const Expression& part, bool /*is_conditional*/) {
    if (!part.tensor || !seen.insert(&part).second) return;
    for (std::size_t axis = 0; axis < part.operands.size(); ++axis) {
      if (safe_reads.contains({&operation, &part, axis})) continue;
      const Expr& index = part.operands[axis];
      const Dim& size = (*part.tensor)->shape[axis];
      const Fault fault = either(FaultFinder(loops, part, index).in_body(*operation.term),
                                 FaultFinder(loops, part, from_index(size - 1) - index).in_body(*operation.term));
      if (!fault) continue;
      checks.push_back({stage_of(operation, *fault),
                        fmt::format("'{}' reads axis {} of '{}' at an index that is out of range for its size of {}; "
                                    "guard the read with if_then_else",
                                    operation.name, axis, part.tensor->name(), size)});
    }
  });
  return checks;
}

}  // namespace planish::te
