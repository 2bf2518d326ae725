#include "verify/layers.h"

#include <cmath>

#include "base/convert.h"
#include "base/text.h"
#include "compiler/passes/cache_in_words.h"
#include "compiler/passes/passes.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/op.h"
#include "ir/graph/ops.h"
#include "verify/bounds.h"
#include "verify/compare.h"

namespace planish::verify {

using namespace graph;

namespace {

/// Calls `visit(element, expected, actual, bound, share)`. The share is NaN where there is no bound.
template <class Visit>
void for_each_share(const HostTensor& reference, const HostTensor& actual, const AllowedRange& range,
                    const Visit& visit) {
  const std::array tensors{convert(reference, ElementType::f64), convert(actual, ElementType::f64)};
  const std::span<const double> expected = tensors[0].values<double>();
  const std::span<const double> found = tensors[1].values<double>();
  const std::span<const double> low = range.low.values<double>();
  const std::span<const double> high = range.high.values<double>();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const bool is_inside = low[i] <= found[i] && found[i] <= high[i];
    const double below = expected[i] - low[i];
    const double above = high[i] - expected[i];
    // A ReLU cuts one side short, which says nothing of the size of an error inside.
    const double bound = is_inside ? std::max(below, above) : (found[i] < expected[i] ? below : above);
    double share = std::abs(found[i] - expected[i]) / bound;
    if (std::isnan(share)) share = is_inside ? 0 : kInfinity;
    visit(static_cast<std::int64_t>(i), expected[i], found[i], bound,
          std::isnan(low[i]) || std::isnan(high[i]) ? NAN : share);
  }
}

void judge_exact(const HostTensor& reference, const HostTensor& actual, LayerVerdict& layer) {
  if (actual.dtype() == ElementType::c64) {
    if (!std::ranges::equal(actual.buffer().bytes(), reference.buffer().bytes())) layer.share = kInfinity;
  } else if (const OutputComparison worst = compare({layer.name, actual}, reference); worst.error > 0) {
    std::tie(layer.element, layer.expected, layer.actual, layer.share) =
        std::tuple(worst.worst_element, worst.expected, worst.actual, kInfinity);
  }
}

void judge(Bounds& bounds, Value value, const HostTensor& actual, LayerVerdict& layer) {
  // TOSA's bound on the average error assumes at least this many results.
  constexpr std::int64_t kFewestToAverage = 1000;
  const HostTensor& reference = bounds.reference(value);
  if (reference.shape() != actual.shape()) {
    layer.objection = fmt::format("the shape should be [{}]", join(reference.shape(), ","));
    return;
  }
  const std::optional<AllowedRange>& each = bounds.range(value, Allowance::each);
  if (!each) {
    judge_exact(reference, actual, layer);
  } else if (each->low.shape() != actual.shape()) {
    layer.unbounded = actual.size();
  } else {
    for_each_share(reference, actual, *each,
                   [&](std::int64_t i, double expected, double found, double bound, double share) {
                     if (std::isnan(share)) ++layer.unbounded;
                     if (share > layer.share)
                       std::tie(layer.element, layer.expected, layer.actual, layer.bound, layer.share) =
                           std::tuple(i, expected, found, bound, share);
                   });
  }
  if (layer.share > 1) {
    layer.objection = fmt::format("element {} is {:.9g}, and should be {:.9g} within {:.2g}", layer.element,
                                  layer.actual, layer.expected, layer.bound);
    return;
  }
  const auto multiplies = [](const Node* node) { return node->op == &ops::kMatmul || node->op == &ops::kConv; };
  if (!each || actual.size() - layer.unbounded < kFewestToAverage || std::ranges::none_of(bounds.nodes(), multiplies))
    return;
  const std::optional<AllowedRange>& average = bounds.range(value, Allowance::on_average);
  if (!average || !is_float(actual.dtype())) return;
  double squares = 0;
  for_each_share(reference, actual, *average, [&](std::int64_t, double, double, double, double share) {
    squares += std::isfinite(share) ? share * share : 0;
  });
  layer.mean_share = std::sqrt(squares / static_cast<double>(actual.size() - layer.unbounded));
  if (layer.mean_share > 1)
    layer.objection = fmt::format("the errors are on average {:.3g} times their bound", layer.mean_share);
}

/// Sums that do not depend on the order of the elements, which the passes change.
struct Fingerprint {
  explicit Fingerprint(const HostTensor& tensor) : count(tensor.size()), has_floats(is_float(tensor.dtype())) {
    const HostTensor wide = convert(tensor, ElementType::f64);
    for (const double x : wide.values<double>()) {
      if (!std::isfinite(x)) continue;
      sum += x;
      squares += x * x;
    }
  }

  bool resembles(const Fingerprint& other) const {
    constexpr double kSlack = 1e-4;
    return std::abs(squares - other.squares) <= kSlack * squares &&
           std::abs(sum - other.sum) <= kSlack * std::sqrt(squares * static_cast<double>(count));
  }

  std::int64_t count;
  bool has_floats;  ///< The codes that a pass makes of floats have no counterpart in the model.
  double sum = 0;
  double squares = 0;
};

/// Blames the first layer whose result no node of `source` has. Passes fold nodes into their neighbours, so any node
/// with as many elements counts.
void blame_passes(const Graph& source, const std::vector<HostTensor>& inputs, SessionState before,
                  const std::vector<Fingerprint>& results, std::vector<LayerVerdict>& layers) {
  std::multimap<std::int64_t, Fingerprint> originals;
  std::set<std::tuple<std::string, std::int64_t, bool>> named;
  for (const HostTensor& input : inputs) originals.emplace(input.size(), input);
  interpret(source, inputs, before, [&](const Node& node, const HostTensor& result) {
    if (node.stage != ValueStage::run || node.op->kind == OpKind::view) return;
    originals.emplace(result.size(), result);
    named.emplace(node.label, result.size(), is_float(result.dtype()));
  });
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Fingerprint& result = results[i];
    if (!named.contains({layers[i].name, result.count, result.has_floats})) continue;
    const auto [first, last] = originals.equal_range(result.count);
    if (std::any_of(first, last, [&](const auto& original) { return original.second.resembles(result); })) continue;
    layers[i].objection = "it is right for its inputs, but its result is the first that departs from the model's";
    return;
  }
}

}  // namespace

std::vector<LayerVerdict> judge_layers(const Graph& source, GraphPtr optimized, const compiler::Options& options,
                                       const TrialInputs& trial, int threads, bool suspects_passes) {
  optimized = passes::inline_bands(*optimized);
  const auto [artifact, traces] = compiler::compile_traced(*optimized, options, kernels::Tracing::kernels);
  const ObservedRun observed = observe_run(run::Library(artifact.library), trial, threads);
  const std::vector<NamedTensor> results = observed.results_of(traces);

  const std::vector<HostTensor> ordered = in_order(source, trial.inputs);
  auto [sizes, stored] = start_run(*optimized, ordered, observed.before);
  std::vector<LayerVerdict> layers;
  std::vector<Fingerprint> fingerprints;
  std::optional<Bounds> bounds;
  for (std::size_t i = 0; i < traces.size(); ++i) {
    const kernels::Trace& trace = traces[i];
    const HostTensor& actual = results[i].tensor;
    const Liberties liberties{trace.algorithm.starts_with("Winograd"), trace.rounds_operands,
                              trace.algorithm.find("paired tile") != std::string::npos,
                              trace.algorithm.find(kernels::kInWords) != std::string::npos,
                              trace.algorithm.ends_with(kernels::kRoundsToBf16)};
    // The results of one node share its reference.
    if (trace.value.result() == 0 || !bounds) bounds.emplace(stored, sizes, liberties);
    LayerVerdict layer{.name = trace.label,
                       .operators = trace.operators,
                       .algorithm = trace.algorithm,
                       .type = describe(actual.dtype(), actual.shape()),
                       .bound_by = std::string(liberties.name_of_bound())};
    judge(*bounds, trace.value, actual, layer);
    for (const Node* node : bounds->nodes()) {
      if (node->op->kind != OpKind::view && std::ranges::count(layer.nodes, node->label) == 0)
        layer.nodes.push_back(node->label);
    }
    const bool has_its_shape = bounds->reference(trace.value).shape() == actual.shape();
    stored[trace.value] = actual;
    layers.push_back(std::move(layer));
    if (suspects_passes) fingerprints.emplace_back(actual);
    // After a wrong shape, every later size would be wrong too.
    if (!has_its_shape) break;
  }
  if (suspects_passes && std::ranges::all_of(layers, &std::string::empty, &LayerVerdict::objection))
    blame_passes(source, ordered, passes::with_float_caches(source, observed.before), fingerprints, layers);
  return layers;
}

}  // namespace planish::verify
