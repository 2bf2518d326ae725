// How sizes and conditions are printed. Stored recipes hold hashes of this text, so it must not change.
#include "base/dim.h"

namespace planish {
namespace {

using Kind = Dim::Atom::Kind;

std::string atom_text(const Dim::Atom& atom, bool alone) {
  const auto operand = [](const Dim& dim) {
    return dim.is_constant() || dim.symbol_name() ? dim.str() : "(" + dim.str() + ")";
  };
  if (atom.kind == Kind::symbol) return atom.name;
  if (atom.kind == Kind::select) return fmt::format("select({}, {}, {})", atom.condition.str(), atom.left, atom.right);
  if (atom.kind != Kind::quotient) {
    return fmt::format("{}({}, {})", atom.kind == Kind::minimum ? "min" : "max", atom.left, atom.right);
  }
  const std::string text = operand(atom.left) + "/" + operand(atom.right);
  return alone ? text : "(" + text + ")";
}

}  // namespace

std::string Dim::str() const {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const std::string& factors) {
    std::string digits = std::to_string(coefficient);
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (!text.empty() && coefficient < 0) digits.erase(0, 1);
    if (factors.empty()) {
      text += digits;
    } else {
      text += digits == "1" ? factors : digits + "*" + factors;
    }
  };
  for (const Term& term : terms_) {
    std::string factors;
    for (const Factor& factor : term.factors) {
      factors += (factors.empty() ? "" : "*") + atom_text(*factor, term.factors.size() == 1 && term.coefficient == 1);
    }
    append(term.coefficient, factors);
  }
  if (constant_ != 0 || text.empty()) append(constant_, "");
  return text;
}

std::string Condition::str() const {
  if (const std::optional<bool> holds = known()) return *holds ? "true" : "false";
  const Dim::Atom* atom = slack_.sole_atom();
  if (atom && (atom->kind == Kind::minimum || atom->kind == Kind::maximum)) {
    const Condition left = at_most(0, atom->left);
    const Condition right = at_most(0, atom->right);
    // A decided side that leaves the whole undecided says nothing.
    if (left.known() || right.known()) return (left.known() ? right : left).str();
    return fmt::format("({} {} {})", left.str(), atom->kind == Kind::minimum ? "and" : "or", right.str());
  }
  // The negative terms go to the other side.
  Dim lower = min(slack_.constant_term(), Dim(0)) * -1;
  for (const Dim::Term& term : slack_.terms()) {
    Dim part = min(term.coefficient, Dim(0)) * -1;
    for (const Dim::Factor& factor : term.factors) part *= Dim::from_atom(*factor);
    lower += part;
  }
  return fmt::format("{} <= {}", lower, slack_ + lower);
}

}  // namespace planish
