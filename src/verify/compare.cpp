#include "verify/compare.h"

#include <cmath>

#include "base/convert.h"
#include "base/error.h"
#include "compiler/passes/cache_in_words.h"
#include "ir/graph/interpreter.h"
#include "runtime/core/program.h"

namespace planish::verify {

OutputComparison compare(const NamedTensor& actual, const HostTensor& reference) {
  if (actual.tensor.shape() != reference.shape()) {
    throw UserError(
        "output '{}' is {}, but the reference's is {}. Its size depends on data, where rounding may tip a decision",
        actual.name, describe(actual.tensor.dtype(), actual.tensor.shape()),
        describe(actual.tensor.dtype(), reference.shape()));
  }
  const ElementType dtype = actual.tensor.dtype();
  const std::array tensors{convert(actual.tensor, ElementType::f64), convert(reference, ElementType::f64),
                           convert(convert(reference, dtype), ElementType::f64)};
  const auto got = tensors[0].values<double>();
  const auto exact = tensors[1].values<double>();
  const auto rounded = tensors[2].values<double>();  // May overflow where the reference does not.

  // f64 cannot tell all 64-bit integers apart, so they are compared as bytes.
  const auto same_bytes = [&](std::size_t i) {
    const std::size_t size = size_of(dtype);
    return std::ranges::equal(actual.tensor.buffer().bytes().subspan(i * size, size),
                              reference.buffer().bytes().subspan(i * size, size));
  };
  OutputComparison result{actual.name};
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(rounded[i])) result.largest_magnitude = std::max(result.largest_magnitude, std::abs(exact[i]));
    if (is_float(dtype) ? got[i] == rounded[i] || (std::isnan(got[i]) && std::isnan(exact[i])) : same_bytes(i))
      continue;
    const bool comparable = is_float(dtype) && std::isfinite(got[i]) && std::isfinite(exact[i]);
    const double difference = comparable ? std::abs(got[i] - exact[i]) : kInfinity;
    if (difference <= result.error) continue;
    result.error = difference;
    result.worst_element = static_cast<std::int64_t>(i);
    result.expected = exact[i];
    result.actual = got[i];
  }
  if (result.error > 0)
    result.error = result.largest_magnitude > 0 ? result.error / result.largest_magnitude : kInfinity;
  return result;
}

std::vector<NamedTensor> run_here(const run::Library& library, const std::vector<NamedTensor>& inputs, int threads) {
  run::Session session(library, threads, kPlanishSessionRepeatable);
  session.set_inputs(inputs);
  session.run();
  return session.outputs();
}

std::vector<NamedTensor> run_here(const compiler::Artifact& artifact, const std::vector<NamedTensor>& inputs,
                                  int threads) {
  return run_here(run::Library(artifact.library), inputs, threads);
}

std::vector<HostTensor> in_order(const graph::Graph& graph, const std::vector<NamedTensor>& inputs) {
  std::vector<HostTensor> ordered;
  for (const graph::NamedValue& input : graph.inputs()) {
    const auto found = std::ranges::find(inputs, input.name, &NamedTensor::name);
    PLANISH_CHECK(found != inputs.end());
    ordered.push_back(found->tensor);
  }
  return ordered;
}

std::vector<OutputComparison> compare_with_reference(const graph::Graph& graph, const std::vector<NamedTensor>& inputs,
                                                     const std::vector<NamedTensor>& outputs,
                                                     graph::SessionState before) {
  before = passes::with_float_caches(graph, std::move(before));
  const std::vector<HostTensor> expected = interpret(graph, in_order(graph, inputs), before);
  std::vector<OutputComparison> comparisons;
  comparisons.reserve(expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) comparisons.push_back(compare(outputs.at(i), expected[i]));
  return comparisons;
}

HostTensor random_tensor(Random& random, ElementType dtype, const Extents& shape) {
  HostTensor tensor(ElementType::f32, shape);
  for (float& value : tensor.mutable_values<float>()) {
    value = is_float(dtype) ? random.uniform(-1, 1)
                            : static_cast<float>(random.below(dtype == ElementType::boolean ? 2 : 10));
  }
  return convert(tensor, dtype);
}

}  // namespace planish::verify
