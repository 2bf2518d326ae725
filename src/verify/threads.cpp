#include "verify/threads.h"

#include "compiler/passes/passes.h"
#include "verify/compare.h"

namespace planish::verify {
namespace {

using Results = std::vector<NamedTensor>;

/// The first result that differs, as a layer that has no name yet.
std::optional<std::pair<std::size_t, LayerVerdict>> first_change(const Results& alone, const Results& shared,
                                                                 int threads) {
  for (std::size_t i = 0; i < alone.size(); ++i) {
    const HostTensor& expected = alone[i].tensor;
    const HostTensor& actual = shared[i].tensor;
    LayerVerdict layer{.type = describe(actual.dtype(), actual.shape()), .share = kInfinity};
    if (actual.shape() != expected.shape()) {
      layer.objection = fmt::format("on {} threads the result has another shape than on one", threads);
      return std::pair(i, layer);
    }
    const OutputComparison worst = compare(shared[i], expected);
    if (worst.error == 0) continue;
    std::tie(layer.element, layer.expected, layer.actual) =
        std::tuple(worst.worst_element, worst.expected, worst.actual);
    layer.objection = fmt::format("on {} threads element {} is {:.9g}, but on one it is {:.9g}", threads,
                                  worst.worst_element, worst.actual, worst.expected);
    return std::pair(i, layer);
  }
  return std::nullopt;
}

std::optional<LayerVerdict> trace_change(const graph::Graph& source, const compiler::Options& options,
                                         const TrialInputs& trial, int threads, kernels::Tracing tracing) {
  graph::GraphPtr optimized = compiler::optimize(source, options);
  if (tracing == kernels::Tracing::kernels) optimized = passes::inline_bands(*optimized);
  const auto [artifact, traces] = compiler::compile_traced(*optimized, options, tracing);
  const run::Library library(artifact.library);
  auto change = first_change(observe_run(library, trial, 1).results_of(traces),
                             observe_run(library, trial, threads).results_of(traces), threads);
  if (!change) return std::nullopt;
  auto& [number, layer] = *change;
  const kernels::Trace& trace = traces.at(number);
  std::tie(layer.name, layer.operators, layer.algorithm) = std::tie(trace.label, trace.operators, trace.algorithm);
  return layer;
}

}  // namespace

std::vector<int> thread_counts(int chosen) {
  std::vector counts{2, 3};
  if (chosen > counts.back()) counts.push_back(chosen);
  return counts;
}

std::optional<LayerVerdict> judge_threads(const run::Library& shipped, const graph::Graph& source,
                                          const compiler::Options& options, const TrialInputs& trial,
                                          const std::vector<int>& counts) {
  const auto outputs_and_states = [&](int threads) {
    ObservedRun observed = observe_run(shipped, trial, threads);
    std::ranges::move(observed.states, std::back_inserter(observed.outputs));
    return observed.outputs;
  };
  const Results alone = outputs_and_states(1);
  for (const int threads : counts) {
    auto change = first_change(alone, outputs_and_states(threads), threads);
    if (!change) continue;
    for (const kernels::Tracing tracing : {kernels::Tracing::kernels, kernels::Tracing::bands}) {
      if (std::optional<LayerVerdict> layer = trace_change(source, options, trial, threads, tracing)) return layer;
    }
    // A race may not show again in the traced runs, and then only the output can be named.
    auto& [output, layer] = *change;
    layer.name = alone[output].name;
    layer.operators = "output";
    return layer;
  }
  return std::nullopt;
}

}  // namespace planish::verify
