#include "verify/threads.h"

#include "verify/compare.h"

namespace planish::verify {
namespace {

using Results = std::vector<NamedTensor>;

/// The first result from `first` on that differs, as a layer that has no name yet.
std::optional<std::pair<std::size_t, Layer>> first_change(const Results& alone, const Results& shared, int threads,
                                                          std::size_t first) {
  for (std::size_t i = first; i < alone.size(); ++i) {
    const Tensor& expected = alone[i].tensor;
    const Tensor& actual = shared[i].tensor;
    Layer layer{.type = describe(actual.dtype(), actual.shape()), .share = kInfinity};
    if (actual.shape() != expected.shape()) {
      layer.objection = fmt::format("on {} threads the result has another shape than on one", threads);
      return std::pair(i, layer);
    }
    const Comparison worst = compare(shared[i], expected);
    if (worst.error == 0) continue;
    std::tie(layer.element, layer.expected, layer.actual) =
        std::tuple(worst.worst_element, worst.expected, worst.actual);
    layer.objection = fmt::format("on {} threads element {} is {:.9g}, but on one it is {:.9g}", threads,
                                  worst.worst_element, worst.actual, worst.expected);
    return std::pair(i, layer);
  }
  return std::nullopt;
}

std::optional<Layer> trace_change(const graph::Graph& source, const compiler::Options& options, const Results& inputs,
                                  int threads, kernels::Tracing tracing) {
  const graph::GraphPtr optimized = compiler::optimize(source, options);
  const std::size_t outputs = optimized->outputs().size();
  const auto [artifact, traces] = compiler::compile_traced(*optimized, options, tracing);
  auto change = first_change(run_here(artifact, inputs, 1), run_here(artifact, inputs, threads), threads, outputs);
  if (!change) return std::nullopt;
  auto& [number, layer] = *change;
  const kernels::Trace& trace = traces.at(number - outputs);
  std::tie(layer.name, layer.operators, layer.algorithm) = std::tie(trace.label, trace.operators, trace.algorithm);
  return layer;
}

}  // namespace

std::vector<int> thread_counts(int chosen) {
  std::vector counts{2, 3};
  if (chosen > counts.back()) counts.push_back(chosen);
  return counts;
}

std::optional<Layer> judge_threads(const run::Library& shipped, const graph::Graph& source,
                                   const compiler::Options& options, const std::vector<NamedTensor>& inputs,
                                   const std::vector<int>& counts) {
  const Results alone = run_here(shipped, inputs, 1);
  for (const int threads : counts) {
    auto change = first_change(alone, run_here(shipped, inputs, threads), threads, 0);
    if (!change) continue;
    for (const kernels::Tracing tracing : {kernels::Tracing::kernels, kernels::Tracing::bands}) {
      if (std::optional<Layer> layer = trace_change(source, options, inputs, threads, tracing)) return layer;
    }
    // A race need not show twice.
    auto& [output, layer] = *change;
    layer.name = alone[output].name;
    layer.operators = "output";
    return layer;
  }
  return std::nullopt;
}

}  // namespace planish::verify
