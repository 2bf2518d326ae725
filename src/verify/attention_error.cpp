#include "verify/attention_error.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "ir/graph/attention.h"

namespace planish::verify {
namespace {

template <class Function>
HostTensor tabulated(const Extents& shape, const Function& element) {
  HostTensor result(ElementType::f64, shape);
  const std::span<double> out = result.mutable_values<double>();
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = element(i);
  return result;
}

/// The error that each score may have: its product's, as the modifier passes it on, and the modifier's own.
HostTensor score_errors(const ops::AttentionReference& steps, const HostTensor& products, const HostTensor& scores,
                        double depth) {
  constexpr double kModifierUlps = 16;
  const HostTensor magnitudes = steps.of_magnitudes().products();
  const auto shifted = [&](double ulps) {
    return steps.modified(tabulated(
        products.shape(), [&, x = products.values<double>(), size = magnitudes.values<double>()](std::size_t i) {
          return x[i] + ulps * FLT_EPSILON * size[i];
        }));
  };
  const HostTensor low = shifted(-depth);
  const HostTensor high = shifted(depth);
  return tabulated(scores.shape(), [x = scores.values<double>(), a = low.values<double>(),
                                    b = high.values<double>()](std::size_t i) {
    return std::max(std::abs(a[i] - x[i]), std::abs(b[i] - x[i])) + kModifierUlps * FLT_EPSILON * std::abs(x[i]);
  });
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
  const HostTensor changes =
      tabulated(weights.shape(), [&, w = weights.values<double>(), e = errors.values<double>()](std::size_t i) {
        return w[i] == 0 ? 0 : w[i] * (std::expm1(2 * e[i]) + rounding) + kLeastWeight;
      });

  // A change of one weight moves the result through that key's value, and through the total that all are divided by.
  const HostTensor through_values = steps.of_magnitudes().weighted_values(changes);
  const HostTensor results = convert(reference, ElementType::f64);
  const std::int64_t width = results.shape()[3];
  const HostTensor of_totals = tabulated({results.size() / std::max<std::int64_t>(width, 1)}, [&](std::size_t row) {
    const auto own = changes.values<double>().subspan(row * keys, keys);
    return std::accumulate(own.begin(), own.end(), 0.0);
  });
  return tabulated(results.shape(), [&](std::size_t i) {
    const double error = through_values.values<double>()[i] + FLT_MIN +
                         of_totals.values<double>()[i / width] * std::abs(results.values<double>()[i]);
    return std::isfinite(error) ? error : NAN;
  });
}

}  // namespace planish::verify
