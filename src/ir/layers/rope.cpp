#include "ir/layers/rope.h"

#include <cmath>

#include "ir/graph/arithmetic.h"

namespace planish::layers {

using graph::Value;

namespace {

/// f32[pairs], or f32[rows, 1, pairs] if they depend on a `length` of [rows, 1, 1].
Value frequencies_at(const RopeFrequencies& rope, Value length) {
  graph::Graph& graph = length.graph();
  const std::int64_t pairs = std::ssize(rope.frequencies);
  const Value usual = ops::constant(graph, HostTensor::of(ElementType::f32, {pairs}, rope.frequencies));
  if (rope.longest_unscaled == 0) return usual;
  const auto longest = static_cast<double>(rope.longest_unscaled);
  if (!rope.long_frequencies.empty()) {
    const Value stretched = ops::constant(graph, HostTensor::of(ElementType::f32, {pairs}, rope.long_frequencies));
    return ops::select(ops::less(longest, length), stretched, usual);
  }
  // The base grows so that the slowest pair is stretched by `stretch`, and the fastest not at all.
  const Value stretch = ops::cast(ops::relu(length - longest), ElementType::f32) * (rope.dynamic_factor / longest) + 1;
  const Value shares =
      ops::cast(ops::iota(graph, pairs), ElementType::f32) / static_cast<double>(std::max<std::int64_t>(pairs - 1, 1));
  return usual / ops::pow(stretch, shares);
}

}  // namespace

Value rope(Value x, const RopeTables& tables, RopePairing pairing) {
  const int last = x.rank() - 1;
  const Dim& pairs = tables.cosines.dim(-1);
  x.graph().require_at_most(pairs * 2, x.dim(last), "there are more angles than pairs of features");
  const Value rotated = ops::slice(x, last, 0, pairs * 2);
  // With the two members of a pair along an axis of their own, (a, b) becomes (a, b) cos + (-b, a) sin.
  const int member = pairing == RopePairing::halves ? last : last + 1;
  Shape paired = rotated.shape();
  paired.back() = pairs;
  paired.insert(paired.begin() + member, 2);
  const Extents along_member = member == last ? Extents{2, 1} : Extents{2};
  const Value signs = ops::constant(x.graph(), HostTensor::of<float>(ElementType::f32, along_member, {-1, 1}));
  const Value both = ops::reshape(rotated, paired);
  // The signs go with `x`. Multiplied into the sines, they would make a table twice as large, and a kernel to fill it.
  const Value swapped = ops::reverse(both, member) * ops::cast(signs, x.dtype());
  const Value y = ops::reshape(
      both * ops::with_axis(tables.cosines, member) + swapped * ops::with_axis(tables.sines, member), rotated.shape());
  if (pairs * 2 == x.dim(last)) return y;
  return ops::concat({y, ops::slice(x, last, pairs * 2, x.dim(last) - pairs * 2)}, last);
}

RopeFrequencies rope_frequencies(std::int64_t rotated, double base) {
  RopeFrequencies rope;
  // The arithmetic is in f32, as it is when models are trained.
  for (std::int64_t i = 0; i < rotated; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(rotated);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return rope;
}

RopeTables rope_tables(const RopeFrequencies& rope, Value positions, Value length) {
  const Value frequencies = frequencies_at(rope, length.rank() == 0 ? length : ops::along(length, 0, 3));
  const Value angles = ops::along(ops::cast(positions, ElementType::f32), 0, 3) * frequencies;
  return {ops::math("cos", {angles}) * rope.magnitude, ops::math("sin", {angles}) * rope.magnitude};
}

}  // namespace planish::layers
