#include "verify/attention_error.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "ir/graph/attention.h"
#include "ir/graph/reference.h"

namespace planish::verify {
namespace {

using graph::mapped;

/// The error that each score may have: its product's, as the modifier passes it on, and the modifier's own.
HostTensor score_errors(const ops::AttentionReference& steps, const HostTensor& products, const HostTensor& scores,
                        double depth) {
  constexpr double kModifierUlps = 16;
  const HostTensor magnitudes = steps.of_magnitudes().products();
  const auto shifted = [&](double ulps) {
    return steps.modified(
        mapped([&](double x, double size) { return x + ulps * FLT_EPSILON * size; }, products, magnitudes));
  };
  const auto error = [](double x, double low, double high) {
    return std::max(std::abs(low - x), std::abs(high - x)) + kModifierUlps * FLT_EPSILON * std::abs(x);
  };
  return mapped(error, scores, shifted(-depth), shifted(depth));
}

}  // namespace

HostTensor attention_error(const graph::ReferenceCall& call, const HostTensor& reference) {
  // Kernels take smaller weights for zero, and an exponential near there is off by about so many ulps.
  constexpr double kLeastWeight = 0x1p-79;
  constexpr double kExponentialUlps = 128;
  const ops::AttentionReference steps(call);
  const HostTensor products = steps.products();
  const HostTensor scores = steps.modified(products);
  const HostTensor weights = steps.softmax(scores);
  const HostTensor errors = score_errors(steps, products, scores, static_cast<double>(call.inputs[0].shape()[3]));
  const std::int64_t keys = scores.shape()[3];
  const double rounding = (static_cast<double>(keys) + kExponentialUlps) * FLT_EPSILON;
  const auto change_of = [&](double weight, double error) {
    return weight == 0 ? 0 : weight * (std::expm1(2 * error) + rounding) + kLeastWeight;
  };
  const HostTensor changes = mapped(change_of, weights, errors);

  // A change of one weight moves the result through that key's value, and through the total that all are divided by.
  const HostTensor through_values = steps.of_magnitudes().weighted_values(changes);
  const std::int64_t width = reference.shape()[3];
  std::vector<double> of_totals(reference.size() / std::max<std::int64_t>(width, 1));
  for (std::size_t row = 0; row < of_totals.size(); ++row) {
    const auto own = changes.values<double>().subspan(row * keys, keys);
    of_totals[row] = std::accumulate(own.begin(), own.end(), 0.0);
  }
  std::int64_t element = 0;
  const auto whole_error = [&](double through_value, double size) {
    const double error = through_value + FLT_MIN + of_totals[element++ / width] * size;
    return std::isfinite(error) ? error : NAN;
  };
  return mapped(whole_error, through_values, graph::absolute(reference));
}

}  // namespace planish::verify
