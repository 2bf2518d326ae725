#include "ir/graph/short_sizes.h"

#include <climits>

#include "ir/graph/work_limit.h"

namespace planish::graph {
namespace {

using AtomKind = Dim::Atom::Kind;

/// The minimum or maximum of which `term` is a multiple, or null.
const Dim::Atom* extremum_in(const Dim::Term& term) {
  const Dim::Atom& atom = *term.factors[0];
  return term.factors.size() == 1 && (atom.kind == AtomKind::minimum || atom.kind == AtomKind::maximum) ? &atom
                                                                                                        : nullptr;
}

/// The quotient by a constant of which `term` is a multiple, or null.
const Dim::Atom* quotient_in(const Dim::Term& term) {
  const Dim::Atom& atom = *term.factors[0];
  return term.factors.size() == 1 && atom.kind == AtomKind::quotient && atom.right.is_constant() ? &atom : nullptr;
}

/// `size` with `value` in place of the one factor of one of its terms.
Dim with_term_as(const Dim& size, const Dim::Term& term, const Dim& value) {
  return size + (value - Dim::from_atom(*term.factors[0])) * term.coefficient;
}

/// Proves `size` >= 0 by putting bounds in place of up to `depth` of its extrema and quotients.
bool is_never_negative(const Dim& size, int depth) {
  if (provably_at_most(0, size)) return true;
  return depth > 0 && std::ranges::any_of(size.terms(), [&](const Dim::Term& term) {
           const auto holds = [&](const Dim& value) {
             return is_never_negative(with_term_as(size, term, value), depth - 1);
           };
           if (const Dim::Atom* atom = extremum_in(term)) {
             // Adding a maximum or subtracting a minimum gives at least what either operand would.
             const bool needs_one = (atom->kind == AtomKind::maximum) == (term.coefficient > 0);
             return needs_one ? holds(atom->left) || holds(atom->right) : holds(atom->left) && holds(atom->right);
           }
           // A remainder x - x / c * c is from 0 to c - 1.
           const Dim::Atom* atom = quotient_in(term);
           if (!atom || term.coefficient % atom->right.constant() != 0) return false;
           const Dim rounded = term.coefficient > 0 ? atom->left - atom->right + 1 : atom->left;
           return is_never_negative(with_term_as(size, term, 0) + rounded * (term.coefficient / atom->right.constant()),
                                    depth - 1);
         });
}

/// Replaces each extremum whose operands are always in one order.
Dim without_decided_extrema(const Dim& size) {
  constexpr int kProofDepth = 2;
  Dim result = size;
  for (const Dim::Term& term : size.terms()) {
    if (const Dim::Atom* quotient = quotient_in(term))
      result = with_term_as(result, term, without_decided_extrema(quotient->left) / quotient->right);
    const Dim::Atom* atom = extremum_in(term);
    if (!atom) continue;
    const Dim left = without_decided_extrema(atom->left);
    const Dim right = without_decided_extrema(atom->right);
    const bool is_least = atom->kind == AtomKind::minimum;
    Dim value = is_least ? min(left, right) : max(left, right);
    if (is_never_negative(right - left, kProofDepth)) {
      value = is_least ? left : right;
    } else if (is_never_negative(left - right, kProofDepth)) {
      value = is_least ? right : left;
    }
    result = with_term_as(result, term, value);
  }
  return result;
}

/// Where a - b = c - d, min(a, b) + max(c, d) is a + d.
Dim without_opposite_extrema(const Dim& size) {
  for (const Dim::Term& first : size.terms()) {
    const Dim::Atom* least = extremum_in(first);
    if (!least || least->kind != AtomKind::minimum) continue;
    for (const Dim::Term& second : size.terms()) {
      const Dim::Atom* most = extremum_in(second);
      if (!most || most->kind != AtomKind::maximum || second.coefficient != first.coefficient) continue;
      for (const auto& [c, d] : {std::tie(most->left, most->right), std::tie(most->right, most->left)}) {
        if (least->left - least->right == c - d)
          return without_opposite_extrema(with_term_as(with_term_as(size, first, least->left), second, d));
      }
    }
  }
  return size;
}

/// A size as a piecewise linear function of the one variable that lies under all its extrema.
class PiecewiseSize {
 public:
  /// The same function with one term for each of its slopes, if the size is such a function.
  static std::optional<Dim> rebuilt(const Dim& size) {
    PiecewiseSize function;
    if (!function.find_variable(size) || !function.variable_) return std::nullopt;
    const Interval range = function.variable_->bounds();
    if (range.low < -kLargestNumber || range.low > kLargestNumber) return std::nullopt;
    std::set<std::int64_t> knots{range.low};
    function.add_knots(size, knots);
    const Dim result = function.from_knots(size, knots);
    return function.is_exact_ ? std::optional(result) : std::nullopt;
  }

 private:
  /// A function with larger values or knots is left alone, so that no arithmetic here overflows.
  static constexpr std::int64_t kLargestNumber = std::int64_t{1} << 28;

  /// The terms that are not extrema, without the constant.
  static Dim plain_part(const Dim& size) {
    Dim plain = size - size.constant_term();
    for (const Dim::Term& term : size.terms()) {
      if (extremum_in(term)) plain = with_term_as(plain, term, 0);
    }
    return plain;
  }

  /// The factor by which `plain` is a multiple of the variable, or nothing if it is no multiple.
  std::optional<std::int64_t> multiple_in(const Dim& plain) const {
    if (plain == 0) return 0;
    const std::int64_t multiple = plain.terms()[0].coefficient / variable_.value().terms()[0].coefficient;
    return plain == variable_.value() * multiple ? std::optional(multiple) : std::nullopt;
  }

  bool find_variable(const Dim& size) {
    const Dim plain = plain_part(size);
    if (!variable_ && plain != 0) variable_ = plain.terms()[0].coefficient > 0 ? plain : 0 - plain;
    if (!multiple_in(plain)) return false;
    multiples_[&size] = *multiple_in(plain);
    return std::ranges::all_of(size.terms(), [&](const Dim::Term& term) {
      const Dim::Atom* atom = extremum_in(term);
      return !atom || (find_variable(atom->left) && find_variable(atom->right));
    });
  }

  /// Evaluates `size`, which is the whole size or an operand in it, with the variable at `point`.
  std::int64_t value_at(const Dim& size, std::int64_t point) {
    const auto bounded = [&](__int128 number) {
      is_exact_ &= number >= -kLargestNumber && number <= kLargestNumber;
      return is_exact_ ? static_cast<std::int64_t>(number) : 0;
    };
    std::int64_t value = bounded(__int128{multiples_.at(&size)} * point + size.constant_term());
    for (const Dim::Term& term : size.terms()) {
      const Dim::Atom* atom = extremum_in(term);
      if (!atom) continue;
      const auto [least, most] = std::minmax({value_at(atom->left, point), value_at(atom->right, point)});
      value = bounded(__int128{atom->kind == AtomKind::minimum ? least : most} * term.coefficient + value);
    }
    return value;
  }

  /// Adds points until `size` is linear between each two neighbours, and after the last.
  void add_knots(const Dim& size, std::set<std::int64_t>& knots) {
    for (const Dim::Term& term : size.terms()) {
      const Dim::Atom* atom = extremum_in(term);
      if (!atom) continue;
      add_knots(atom->left, knots);
      add_knots(atom->right, knots);
      const auto gap_at = [&](std::int64_t point) {
        return value_at(atom->left, point) - value_at(atom->right, point);
      };
      const std::vector<std::int64_t> starts(knots.begin(), knots.end());
      for (std::size_t i = 0; i < starts.size(); ++i) {
        const std::int64_t gap = gap_at(starts[i]);
        const std::int64_t slope = gap_at(starts[i] + 1) - gap;
        if (gap == 0 || slope == 0 || (gap > 0) == (slope > 0)) continue;
        const std::int64_t crossing = starts[i] - gap / slope;
        if (i + 1 == starts.size() || crossing < starts[i + 1]) knots.insert({crossing, crossing + 1});
      }
    }
  }

  /// Each piece adds a clamped variable, so that the bounds of a rising function are as tight as can be.
  Dim from_knots(const Dim& size, const std::set<std::int64_t>& knots) {
    std::vector<std::pair<std::int64_t, std::int64_t>> pieces;  // The start and the slope.
    for (const std::int64_t knot : knots) {
      const std::int64_t slope = value_at(size, knot + 1) - value_at(size, knot);
      if (pieces.empty() || pieces.back().second != slope) pieces.emplace_back(knot, slope);
    }
    Dim result = value_at(size, pieces[0].first);
    for (std::size_t i = 0; i < pieces.size() && is_exact_; ++i) {
      const auto [start, slope] = pieces[i];
      const Dim from_start = max(variable_.value(), start);
      result += ((i + 1 < pieces.size() ? min(from_start, pieces[i + 1].first) : from_start) - start) * slope;
    }
    return result;
  }

  std::optional<Dim> variable_;
  std::map<const Dim*, std::int64_t> multiples_;  ///< Of the variable, in the size and in each operand.
  bool is_exact_ = true;
};

}  // namespace

Dim shortened(const Dim& size) {
  if (size.is_constant() || is_intricate(size)) return size;
  const int length = formula_length(size, INT_MAX);
  const std::optional<Dim> rebuilt = PiecewiseSize::rebuilt(size);
  Dim result = without_opposite_extrema(without_decided_extrema(size));
  if (rebuilt && formula_length(*rebuilt, INT_MAX) <= formula_length(result, INT_MAX)) result = *rebuilt;
  // Later nodes must still be able to prove that the size is not negative.
  if (provably_at_most(0, size)) result = max(result, 0);
  // The hashes in stored recipes cover the spelling of sizes, so a short one changes only to lose all its extrema.
  constexpr int kShortFormula = 8;
  if (length <= kShortFormula && std::ranges::any_of(result.terms(), extremum_in)) return size;
  return formula_length(result, length) < length ? result : size;
}

}  // namespace planish::graph
