#include "api/te/ranges.h"

namespace planish::te {
namespace {

bool varies(const Dim& value, const LoopExtents& loops) {
  return std::ranges::any_of(loops, [&](const auto& loop) { return value.depends_on(loop.first); });
}

std::optional<Range> range_of(const Dim::Atom& atom, const LoopExtents& loops) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::symbol) {
    if (loops.contains(atom.name)) return Range{0, loops.at(atom.name) - 1};
    return Range{Dim::symbol(atom.name, atom.range), Dim::symbol(atom.name, atom.range)};
  }
  const std::optional<Range> left = te::range_of(atom.left, loops);
  const std::optional<Range> right = te::range_of(atom.right, loops);
  if (!left || !right) return std::nullopt;
  if (atom.kind == Kind::minimum) return Range{min(left->low, right->low), min(left->high, right->high)};
  if (atom.kind == Kind::maximum) return Range{max(left->low, right->low), max(left->high, right->high)};
  if (atom.kind == Kind::select) return Range{min(left->low, right->low), max(left->high, right->high)};
  if (varies(atom.right, loops)) return std::nullopt;
  return Range{left->low / atom.right, left->high / atom.right};
}

std::optional<Range> product_of(const Range& a, const Range& b) {
  if (b.low == b.high && provably_at_most(0, b.low)) return Range{a.low * b.low, a.high * b.low};
  if (a.low == a.high && b.low == b.high) return Range{a.low * b.low, a.low * b.low};
  if (a.low == a.high) return provably_at_most(0, a.low) ? product_of(b, a) : std::nullopt;
  if (provably_at_most(0, a.low) && provably_at_most(0, b.low)) return Range{a.low * b.low, a.high * b.high};
  return std::nullopt;
}

}  // namespace

std::optional<Range> range_of(const Dim& index, const LoopExtents& loops) {
  Range sum{index.constant_term(), index.constant_term()};
  for (const Dim::Term& term : index.terms()) {
    std::optional<Range> part = Range{1, 1};
    for (const Dim::Factor& factor : term.factors) {
      const std::optional<Range> next = range_of(*factor, loops);
      part = next ? product_of(*part, *next) : std::nullopt;
      if (!part) return std::nullopt;
    }
    sum.low += (term.coefficient > 0 ? part->low : part->high) * term.coefficient;
    sum.high += (term.coefficient > 0 ? part->high : part->low) * term.coefficient;
  }
  return sum;
}

bool is_affine(const Dim& index, const LoopExtents& loops) {
  return std::ranges::all_of(loops, [&](const auto& loop) {
    const std::optional<Dim> stride = index.stride_along(loop.first);
    // The parts of a stride such as n - 1 are bounded one by one, which overshoots.
    return stride && !varies(*stride, loops) && stride->terms().size() + (stride->constant_term() != 0) <= 1;
  });
}

}  // namespace planish::te
