// Holds a bundle's library to the reference.
#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "bundle/runner.h"
#include "ir/graph/interpreter.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

using verify::OutputComparison;
using ErrorOf = std::function<OutputComparison(const std::vector<NamedTensor>& outputs)>;

void keep_worse(OutputComparison& worst, const OutputComparison& other) {
  if (other.error > worst.error) worst = other;
}

ErrorOf against_interpreter(const Visit& visit) {
  const graph::GraphPtr plain = visit.tried.of.make(DeviceKind::cpu).graph;
  return [expected = interpret(*plain, verify::in_order(*plain, visit.made.inputs))](const auto& outputs) {
    OutputComparison worst;
    for (std::size_t i = 0; i < expected.size(); ++i) keep_worse(worst, verify::compare(outputs.at(i), expected[i]));
    return worst;
  };
}

/// Sums in f64 the corners and some thousands of other elements. All the rest must at least have been written.
ErrorOf against_samples(const Visit& visit) {
  const HostTensor left = convert(visit.made.inputs[0].tensor, ElementType::f32);
  const HostTensor right = convert(visit.made.inputs[1].tensor, ElementType::f32);
  const std::int64_t depth = right.shape()[0];
  const std::int64_t columns = right.shape()[1];
  const std::int64_t count = left.shape()[0] * columns;
  Extents places{0, columns - 1, count - columns, count - 1};
  for (Random random(2); places.size() < 4096;) places.push_back(random.below(count));
  const std::span a = left.values<float>();
  const std::span b = right.values<float>();
  std::vector<double> sums;
  for (const std::int64_t place : places) {
    double& sum = sums.emplace_back();
    for (std::int64_t k = 0; k < depth; ++k)
      sum += double{a[place / columns * depth + k]} * b[k * columns + place % columns];
  }
  return [=](const std::vector<NamedTensor>& outputs) {
    const HostTensor result = convert(outputs.at(0).tensor, ElementType::f32);
    const std::span all = result.values<float>();
    if (result.size() != count || !std::ranges::all_of(all, [](float x) { return std::isfinite(x); }))
      throw UserError("the result has an element that is missing or not finite");
    std::vector<double> sampled(places.size());
    std::ranges::transform(places, sampled.begin(), [&](std::int64_t place) { return all[place]; });
    const Extents shape{std::ssize(places)};
    return verify::compare({"samples", HostTensor::of(ElementType::f64, shape, sampled)},
                           HostTensor::of(ElementType::f64, shape, sums));
  };
}

std::vector<NamedTensor> with_floats_halved(std::vector<NamedTensor> inputs) {
  for (auto& [name, tensor] : inputs) {
    if (!is_float(tensor.dtype())) continue;
    const HostTensor wide = convert(tensor, ElementType::f32);
    HostTensor halved(ElementType::f32, tensor.shape());
    std::ranges::transform(wide.values<float>(), halved.mutable_values<float>().begin(), [](float x) { return x / 2; });
    tensor = convert(halved, tensor.dtype());
  }
  return inputs;
}

/// On CUDA the second run is captured, and later ones replay it. The first run of one session has other inputs, so
/// that a graph which leaves the device's intermediate results as they were fails too.
OutputComparison check_runs(const Visit& visit, const run::Library& library, const ErrorOf& error_of) {
  OutputComparison worst;
  for (const bool on_device : {false, true}) {
    Runner runner(visit, library, on_device);
    for (int run = 0; run < 4; ++run) {
      const bool is_decoy = run == (on_device ? 2 : 0);
      if (run > 0) runner.spoil_outputs();
      runner.truncate(0);
      runner.set_inputs(is_decoy ? with_floats_halved(visit.made.inputs) : visit.made.inputs);
      runner.session.run();
      if (!is_decoy) keep_worse(worst, error_of(runner.outputs()));
    }
  }
  return worst;
}

/// The small model's sequence crosses into a second page of the cache. The interpreter is too slow for that in a wide
/// one.
OutputComparison check_decoding(const Visit& visit, const run::Library& library) {
  const LlamaShape& shape = visit.tried.llama.value();
  const std::int64_t length = shape.width > 1024 ? 16 : 70;
  const Extents tokens = seeded_tokens(shape, length);
  Extents all(length);
  std::iota(all.begin(), all.end(), 0);
  const HostTensor expected = interpret(*visit.made.graph, {HostTensor::of(ElementType::i64, {length}, tokens),
                                                            HostTensor::of(ElementType::i64, {length}, all)})[0];
  Runner runner(visit, library, false);
  OutputComparison worst;
  for (const std::int64_t prompt : {length * 3 / 4, std::int64_t{3}}) {
    runner.truncate(0);
    std::vector<float> logits;
    for (std::int64_t start = 0, end = prompt; end <= length; start = end++) {
      std::ranges::copy(runner.extend({tokens.begin() + start, tokens.begin() + end}, end - start),
                        std::back_inserter(logits));
      runner.spoil_outputs();
    }
    const HostTensor actual = HostTensor::of(ElementType::f32, expected.shape(), logits);
    keep_worse(worst, verify::compare({"logits", actual}, expected));
  }
  return worst;
}

}  // namespace

double check_case(const Visit& visit) {
  using enum BundledCase::Check;
  const BundledCase::Check check = visit.tried.check;
  const LoadedLibrary loaded(visit, 0);
  const OutputComparison worst =
      check == decoding
          ? check_decoding(visit, loaded.library)
          : check_runs(visit, loaded.library, check == sampled ? against_samples(visit) : against_interpreter(visit));
  if (worst.error > visit.tried.of.tolerance) {
    throw UserError("{}[{}] is {}, not {}: the error is {:.1e}, and may be {:.1e}", worst.name, worst.worst_element,
                    worst.actual, worst.expected, worst.error, visit.tried.of.tolerance);
  }
  return worst.error;
}

}  // namespace planish::test
