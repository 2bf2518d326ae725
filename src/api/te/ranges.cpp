#include "api/te/ranges.h"

namespace planish::te {
namespace {

bool varies(const Dim& value, const LoopExtents& loops) {
  return std::ranges::any_of(loops, [&](const auto& loop) { return value.depends_on(loop.first); });
}

std::optional<IndexRange> range_of(const Dim::Atom& atom, const LoopExtents& loops) {
  using Kind = Dim::Atom::Kind;
  if (atom.kind == Kind::symbol) {
    if (loops.contains(atom.name)) return IndexRange{0, loops.at(atom.name) - 1};
    return IndexRange{Dim::symbol(atom.name, atom.range), Dim::symbol(atom.name, atom.range)};
  }
  const std::optional<IndexRange> left = te::range_of(atom.left, loops);
  const std::optional<IndexRange> right = te::range_of(atom.right, loops);
  if (!left || !right) return std::nullopt;
  if (atom.kind == Kind::minimum) return IndexRange{min(left->low, right->low), min(left->high, right->high)};
  if (atom.kind == Kind::maximum) return IndexRange{max(left->low, right->low), max(left->high, right->high)};
  if (atom.kind == Kind::select) return IndexRange{min(left->low, right->low), max(left->high, right->high)};
  if (varies(atom.right, loops)) return std::nullopt;
  return IndexRange{left->low / atom.right, left->high / atom.right};
}

std::optional<IndexRange> product_of(const IndexRange& a, const IndexRange& b) {
  if (b.low == b.high && provably_at_most(0, b.low)) return IndexRange{a.low * b.low, a.high * b.low};
  if (a.low == a.high && b.low == b.high) return IndexRange{a.low * b.low, a.low * b.low};
  if (a.low == a.high) return provably_at_most(0, a.low) ? product_of(b, a) : std::nullopt;
  if (provably_at_most(0, a.low) && provably_at_most(0, b.low)) return IndexRange{a.low * b.low, a.high * b.high};
  return std::nullopt;
}

}  // namespace

std::optional<IndexRange> range_of(const Dim& index, const LoopExtents& loops) {
  IndexRange sum{index.constant_term(), index.constant_term()};
  for (const Dim::Term& term : index.terms()) {
    std::optional<IndexRange> part = IndexRange{1, 1};
    for (const Dim::Factor& factor : term.factors) {
      const std::optional<IndexRange> next = range_of(*factor, loops);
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
    // A stride of several terms, such as n - 1, is bounded term by term, which gives bounds that are not reached.
    return stride && !varies(*stride, loops) && stride->terms().size() + (stride->constant_term() != 0) <= 1;
  });
}

}  // namespace planish::te
