#pragma once

#include <limits>

#include "base/random.h"
#include "compiler/driver/pipeline.h"
#include "run/library.h"

namespace planish::verify {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// One output of compiled code against the reference's.
struct OutputComparison {
  std::string name;
  /// The largest difference, over the largest finite magnitude in the reference. Infinite if NaN or infinity is in
  /// one and not the other, or if integers differ at all.
  double error = 0;
  double largest_magnitude = 0;
  std::int64_t worst_element = 0;
  double expected = 0;
  double actual = 0;
};

OutputComparison compare(const NamedTensor& actual, const HostTensor& reference);

std::vector<NamedTensor> run_here(const run::Library& library, const std::vector<NamedTensor>& inputs, int threads);
std::vector<NamedTensor> run_here(const compiler::Artifact& artifact, const std::vector<NamedTensor>& inputs,
                                  int threads = 0);

/// Puts `inputs` in the order in which the graph lists its own.
std::vector<HostTensor> in_order(const graph::Graph& graph, const std::vector<NamedTensor>& inputs);

/// Interprets `graph` on `inputs`, from the state `before`, and compares each of `outputs` with the result.
std::vector<OutputComparison> compare_with_reference(const graph::Graph& graph, const std::vector<NamedTensor>& inputs,
                                                     const std::vector<NamedTensor>& outputs,
                                                     graph::SessionState before = {});

/// Floats are uniform in [-1, 1), and integers in [0, 10).
HostTensor random_tensor(Random& random, ElementType dtype, const Extents& shape);

}  // namespace planish::verify
