#include "base/dim.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace planish {
namespace {

using Kind = Dim::Atom::Kind;
using Factors = std::vector<Dim::Factor>;

std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

std::int64_t checked(__int128 value) {
  if (value < Interval::kLowest || value > Interval::kHighest) throw UserError("a size does not fit in 64 bits");
  return static_cast<std::int64_t>(value);
}

std::int64_t saturated(__int128 value) {
  return static_cast<std::int64_t>(std::clamp<__int128>(value, Interval::kLowest, Interval::kHighest));
}

Interval add(Interval a, Interval b) {
  const bool no_low = a.low == Interval::kLowest || b.low == Interval::kLowest;
  const bool no_high = a.high == Interval::kHighest || b.high == Interval::kHighest;
  return {no_low ? Interval::kLowest : saturated(__int128{a.low} + b.low),
          no_high ? Interval::kHighest : saturated(__int128{a.high} + b.high)};
}

Interval multiply(Interval a, Interval b) {
  const auto corner = [](std::int64_t x, std::int64_t y) {
    const auto unbounded = [](std::int64_t end) { return end == Interval::kLowest || end == Interval::kHighest; };
    if (x == 0 || y == 0 || (!unbounded(x) && !unbounded(y))) return saturated(__int128{x} * y);
    return (x < 0) == (y < 0) ? Interval::kHighest : Interval::kLowest;
  };
  const auto [low, high] =
      std::minmax({corner(a.low, b.low), corner(a.low, b.high), corner(a.high, b.low), corner(a.high, b.high)});
  return {low, high};
}

Interval divide(Interval a, Interval b) {
  const std::int64_t least = std::max<std::int64_t>(b.low, 1);
  const std::int64_t most = std::max(b.high, least);
  return {a.low == Interval::kLowest ? a.low : floor_div(a.low, a.low < 0 ? least : most),
          a.high == Interval::kHighest ? a.high : floor_div(a.high, a.high < 0 ? most : least)};
}

std::strong_ordering factor_order(const Dim::Factor& a, const Dim::Factor& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Kind::symbol) return a->name <=> b->name;
  if (const auto left = structural_order(a->left, b->left); left != 0) return left;
  if (const auto right = structural_order(a->right, b->right); right != 0) return right;
  return structural_order(a->condition.slack(), b->condition.slack());
}

bool factor_less(const Dim::Factor& a, const Dim::Factor& b) { return factor_order(a, b) < 0; }

std::strong_ordering factors_order(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), factor_order);
}

/// Orders products so that multiplying by a common factor keeps their order, as long division needs.
bool lower_degree(const Dim::Term& a, const Dim::Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
  return factors_order(a.factors, b.factors) < 0;
}

bool atom_depends_on(const Dim::Atom& atom, const std::string& symbol) {
  if (atom.kind == Kind::symbol) return atom.name == symbol;
  return atom.left.depends_on(symbol) || atom.right.depends_on(symbol) || atom.condition.slack().depends_on(symbol);
}

}  // namespace

Dim Dim::symbol(std::string name, Interval range) {
  return from_atom({.kind = Kind::symbol, .name = std::move(name), .range = range});
}

Dim Dim::from_atom(Atom atom) {
  Dim dim;
  dim.terms_.push_back({{std::make_shared<const Atom>(std::move(atom))}, 1});
  return dim;
}

Dim Dim::from_terms(std::vector<Term> terms, std::int64_t constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return factors_order(a.factors, b.factors) < 0; });
  Dim dim(constant);
  dim.terms_.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      dim.constant_ = checked(__int128{dim.constant_} + term.coefficient);
    } else if (!dim.terms_.empty() && factors_order(dim.terms_.back().factors, term.factors) == 0) {
      dim.terms_.back().coefficient = checked(__int128{dim.terms_.back().coefficient} + term.coefficient);
    } else {
      dim.terms_.push_back(std::move(term));
    }
  }
  std::erase_if(dim.terms_, [](const Term& term) { return term.coefficient == 0; });
  return dim;
}

std::int64_t Dim::constant() const {
  if (!is_constant()) throw InternalError("the size {} is not a constant", *this);
  return constant_;
}

const Dim::Atom* Dim::sole_atom() const {
  const bool is_sole =
      constant_ == 0 && terms_.size() == 1 && terms_[0].coefficient == 1 && terms_[0].factors.size() == 1;
  return is_sole ? terms_[0].factors[0].get() : nullptr;
}

const std::string* Dim::symbol_name() const {
  const Atom* atom = sole_atom();
  return atom && atom->kind == Kind::symbol ? &atom->name : nullptr;
}

std::strong_ordering structural_order(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(),
                                                [](const Dim::Term& x, const Dim::Term& y) {
                                                  if (x.coefficient != y.coefficient) {
                                                    return x.coefficient <=> y.coefficient;
                                                  }
                                                  return factors_order(x.factors, y.factors);
                                                });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked(__int128{a.constant_} + b.constant_);
    return sum;
  }
  std::vector<Dim::Term> terms;
  terms.reserve(a.terms_.size() + b.terms_.size());
  terms.insert(terms.end(), a.terms_.begin(), a.terms_.end());
  terms.insert(terms.end(), b.terms_.begin(), b.terms_.end());
  return Dim::from_terms(std::move(terms), checked(__int128{a.constant_} + b.constant_));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    const std::int64_t scale = a.is_constant() ? a.constant_ : b.constant_;
    if (scale == 0) return 0;
    Dim scaled = a.is_constant() ? b : a;
    scaled.constant_ = checked(__int128{scaled.constant_} * scale);
    for (Dim::Term& term : scaled.terms_) term.coefficient = checked(__int128{term.coefficient} * scale);
    return scaled;
  }
  // Each sum in a product doubles its terms.
  constexpr std::size_t kMostTerms = 4096;
  if (a.terms_.size() * b.terms_.size() > kMostTerms)
    throw UserError("a product of free sizes has more than {} terms; pin the inputs' sizes", kMostTerms);
  std::vector<Dim::Term> terms;
  terms.reserve(b.terms_.size());
  for (const Dim::Term& y : b.terms_) terms.push_back({y.factors, checked(__int128{y.coefficient} * a.constant_)});
  for (const Dim::Term& x : a.terms_) {
    terms.push_back({x.factors, checked(__int128{x.coefficient} * b.constant_)});
    for (const Dim::Term& y : b.terms_) {
      Factors factors;
      std::ranges::merge(x.factors, y.factors, std::back_inserter(factors), factor_less);
      terms.push_back({std::move(factors), checked(__int128{x.coefficient} * y.coefficient)});
    }
  }
  return Dim::from_terms(std::move(terms), checked(__int128{a.constant_} * b.constant_));
}

Dim Dim::quotient_atom(const Dim& dividend, const Dim& divisor) {
  const Interval range = divide(dividend.bounds(), divisor.bounds());
  if (range.low == range.high) return range.low;
  // (x/a + c)/b is (x + a*c)/(a*b).
  if (dividend.terms_.size() == 1 && dividend.terms_[0].coefficient == 1 && dividend.terms_[0].factors.size() == 1) {
    const Atom& inner = *dividend.terms_[0].factors[0];
    if (inner.kind == Kind::quotient) return (inner.left + inner.right * dividend.constant_) / (inner.right * divisor);
  }
  return from_atom({.kind = Kind::quotient, .left = dividend, .right = divisor, .range = range});
}

Dim Dim::divide_by_constant(const Dim& dividend, std::int64_t divisor) {
  Dim whole(floor_div(dividend.constant_, divisor));
  Dim rest(checked(dividend.constant_ - __int128{whole.constant_} * divisor));
  std::int64_t common = divisor;
  for (const Term& term : dividend.terms_) {
    if (term.coefficient % divisor == 0) {
      whole.terms_.push_back({term.factors, term.coefficient / divisor});
    } else {
      rest.terms_.push_back(term);
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  if (rest.is_constant()) return whole;
  if (common > 1) return whole + rest / common / (divisor / common);
  return whole + quotient_atom(rest, divisor);
}

Dim Dim::divide_by_symbolic(const Dim& dividend, const Dim& divisor) {
  const Term& lead = *std::ranges::max_element(divisor.terms_, lower_degree);
  const auto is_multiple = [&](const Term& term) {
    return __int128{term.coefficient} % lead.coefficient == 0 &&
           std::ranges::includes(term.factors, lead.factors, factor_less);
  };
  Dim whole;
  Dim rest = dividend;
  for (auto term = std::ranges::find_if(rest.terms_, is_multiple); term != rest.terms_.end();
       term = std::ranges::find_if(rest.terms_, is_multiple)) {
    Factors factors;
    std::ranges::set_difference(term->factors, lead.factors, std::back_inserter(factors), factor_less);
    const Dim step = from_terms({{factors, checked(__int128{term->coefficient} / lead.coefficient)}}, 0);
    whole += step;
    rest = rest - step * divisor;
  }
  return whole + quotient_atom(rest, divisor);
}

Dim operator/(const Dim& a, const Dim& b) {
  if (!b.is_constant()) return Dim::divide_by_symbolic(a, b);
  PLANISH_CHECK(b.constant_ > 0);
  return Dim::divide_by_constant(a, b.constant_);
}

Dim min(const Dim& a, const Dim& b) {
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  if (x.high <= y.low) return a;
  if (y.high <= x.low) return b;
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  if (structural_order(a, b) > 0) return min(b, a);
  return Dim::from_atom({Kind::minimum, {}, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)}});
}

Dim max(const Dim& a, const Dim& b) {
  const Dim least = min(a, b);
  if (least == a) return b;
  if (least == b) return a;
  const Dim::Atom& both = *least.sole_atom();
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return Dim::from_atom({Kind::maximum, {}, both.left, both.right, {std::max(x.low, y.low), std::max(x.high, y.high)}});
}

Interval Dim::bounds() const {
  Interval sum{constant_, constant_};
  for (const Term& term : terms_) {
    Interval range{term.coefficient, term.coefficient};
    for (const Factor& factor : term.factors) range = multiply(range, factor->range);
    sum = add(sum, range);
  }
  return sum;
}

bool Dim::depends_on(const std::string& symbol) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const Factor& factor) { return atom_depends_on(*factor, symbol); });
  });
}

void Dim::collect_symbols(std::set<std::string>& names) const {
  for (const Term& term : terms_) {
    for (const Factor& factor : term.factors) {
      if (factor->kind == Kind::symbol) names.insert(factor->name);
      factor->left.collect_symbols(names);
      factor->right.collect_symbols(names);
      factor->condition.slack().collect_symbols(names);
    }
  }
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const std::string&)>& replacement) const {
  const auto replace = [&](const Atom& atom) -> Dim {
    if (atom.kind == Kind::symbol) {
      const std::optional<Dim> value = replacement(atom.name);
      return value ? *value : from_atom(atom);
    }
    const Dim left = atom.left.substitute(replacement);
    const Dim right = atom.right.substitute(replacement);
    // A quotient whose divisor is not positive is never used, so any value will do.
    if (atom.kind == Kind::quotient) return left / (right.is_constant() ? max(right, 1) : right);
    if (atom.kind == Kind::select)
      return select(Condition::at_most(0, atom.condition.slack().substitute(replacement)), left, right);
    return atom.kind == Kind::minimum ? min(left, right) : max(left, right);
  };
  Dim sum(constant_);
  for (const Term& term : terms_) {
    Dim part(term.coefficient);
    for (const Factor& factor : term.factors) part *= replace(*factor);
    sum += part;
  }
  return sum;
}

Dim Dim::substitute(const std::string& symbol, const Dim& value) const {
  if (!depends_on(symbol)) return *this;
  return substitute([&](const std::string& name) { return name == symbol ? std::optional(value) : std::nullopt; });
}

std::int64_t Dim::evaluate(const SizeValues& values) const {
  return substitute([&](const std::string& name) {
           const auto found = values.find(name);
           return found == values.end() ? std::nullopt : std::optional<Dim>(found->second);
         })
      .constant();
}

std::optional<Dim> Dim::stride_along(const std::string& symbol) const {
  std::vector<Term> stride;
  for (const Term& term : terms_) {
    Term rest{{}, term.coefficient};
    for (const Factor& factor : term.factors) {
      if (!atom_depends_on(*factor, symbol)) {
        rest.factors.push_back(factor);
      } else if (factor->kind != Kind::symbol) {
        return std::nullopt;
      }
    }
    const std::size_t power = term.factors.size() - rest.factors.size();
    if (power > 1) return std::nullopt;
    if (power == 1) stride.push_back(std::move(rest));
  }
  return from_terms(std::move(stride), 0);
}

Condition Condition::at_most(const Dim& a, const Dim& b) {
  Condition condition;
  condition.slack_ = b - a;
  return condition;
}

std::optional<bool> Condition::known() const {
  const Interval range = slack_.bounds();
  return range.low >= 0 || range.high < 0 ? std::optional(range.low >= 0) : std::nullopt;
}

// Not a select: the hashes in stored recipes cover this spelling of an imported size.
Dim Condition::as_number() const { return min(max(slack_ + 1, 0), 1); }

Condition operator!(const Condition& a) { return Condition::less(a.slack_, 0); }

Condition operator&&(const Condition& a, const Condition& b) {
  if (const std::optional<bool> holds = a.known()) return *holds ? b : a;
  if (const std::optional<bool> holds = b.known()) return *holds ? a : b;
  return Condition::at_most(0, min(a.slack_, b.slack_));
}

Condition operator||(const Condition& a, const Condition& b) {
  if (const std::optional<bool> holds = a.known()) return *holds ? a : b;
  if (const std::optional<bool> holds = b.known()) return *holds ? b : a;
  return Condition::at_most(0, max(a.slack_, b.slack_));
}

Dim select(const Condition& condition, const Dim& then, const Dim& otherwise) {
  if (const std::optional<bool> holds = condition.known()) return *holds ? then : otherwise;
  if (then == otherwise) return then;
  const Interval x = then.bounds();
  const Interval y = otherwise.bounds();
  return Dim::from_atom(
      {Kind::select, {}, then, otherwise, {std::min(x.low, y.low), std::max(x.high, y.high)}, condition});
}

}  // namespace planish
