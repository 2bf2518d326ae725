#pragma once

#include "base/random.h"
#include "ir/graph/ops.h"

namespace planish::test {

/// A graph, with inputs that fit it.
struct Case {
  explicit Case(std::uint64_t seed) : random(seed) {}

  /// Free sizes take their values from `sizes`.
  graph::Value input(const Shape& shape, ElementType dtype = ElementType::f32);
  graph::Value input(const HostTensor& tensor);
  /// Uniform in [-scale, scale).
  graph::Value weight(const Extents& shape, double scale = 1);
  /// On [batch, spatial..., channels], with weights that keep the magnitude.
  graph::Value conv(graph::Value x, std::int64_t filters, const graph::Window& window, std::int64_t groups = 1);
  void output(graph::Value value) const;

  Random random;
  SizeValues sizes;
  graph::GraphPtr graph = std::make_unique<graph::Graph>();
  std::vector<NamedTensor> inputs;
};

/// A small network of any of the operators, with channels first as files have them, and with awkward sizes.
Case random_network(std::uint64_t seed);

}  // namespace planish::test
