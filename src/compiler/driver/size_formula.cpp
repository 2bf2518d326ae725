#include "compiler/driver/size_formula.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace planish::compiler {

using Json = nlohmann::ordered_json;

namespace {

Json write_atom(const Dim::Atom& atom) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::symbol) return atom.name;
  const Json left = write_formula(atom.left);
  const Json right = write_formula(atom.right);
  if (atom.kind == Kind::select) return Json::array({"select", write_formula(atom.condition.slack()), left, right});
  if (atom.kind == Kind::quotient) return Json::array({"/", left, right});
  return Json::array({atom.kind == Kind::minimum ? "min" : "max", left, right});
}

/// A sum or a product of one operand is that operand.
Json without_lone_operator(Json formula) { return std::move(formula.size() == 2 ? formula[1] : formula); }

}  // namespace

Json write_formula(const Dim& size) {
  Json sum = Json::array({"+"});
  for (const Dim::Term& term : size.terms()) {
    Json product = Json::array({"*"});
    if (term.coefficient != 1) product.push_back(term.coefficient);
    for (const Dim::Factor& factor : term.factors) product.push_back(write_atom(*factor));
    sum.push_back(without_lone_operator(std::move(product)));
  }
  if (size.is_constant() || size.constant_term() != 0) sum.push_back(size.constant_term());
  return without_lone_operator(std::move(sum));
}

std::optional<double> evaluate_formula(const Json& formula, const SizeValues& sizes) {
  if (formula.is_number()) return formula.get<double>();
  if (formula.is_string()) {
    const auto size = sizes.find(formula.get<std::string>());
    return size == sizes.end() ? std::nullopt : std::optional(static_cast<double>(size->second));
  }
  std::vector<double> x;
  for (std::size_t i = 1; i < formula.size(); ++i) {
    const std::optional<double> operand = evaluate_formula(formula.at(i), sizes);
    if (!operand) return std::nullopt;
    x.push_back(*operand);
  }
  const std::string name = formula.at(0);
  if (name == "+") return std::reduce(x.begin(), x.end());
  if (name == "*") return std::reduce(x.begin(), x.end(), 1.0, std::multiplies());
  // A quotient whose divisor is not positive is never used, so any value will do.
  if (name == "/") return std::floor(x.at(0) / std::max(x.at(1), 1.0));
  if (name == "min") return std::min(x.at(0), x.at(1));
  if (name == "max") return std::max(x.at(0), x.at(1));
  if (name == "select") return x.at(x.at(0) >= 0 ? 1 : 2);
  return std::nullopt;
}

}  // namespace planish::compiler
