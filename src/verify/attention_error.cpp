#include "verify/attention_error.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "compiler/kernels/attention/word_operands.h"
#include "ir/graph/attention.h"
#include "ir/graph/reference.h"
#include "ir/loop/vector_math.h"

namespace planish::verify {
namespace {

using graph::mapped;

/// The error that each score may have: its product's, as the modifier passes it on, and the modifier's own.
/// `rounding` is what a product may be off by beyond the error of its sum.
HostTensor score_errors(const ops::AttentionReference& steps, const HostTensor& products, const HostTensor& scores,
                        const HostTensor& rounding, double depth) {
  constexpr double kModifierUlps = 16;
  const HostTensor magnitudes = steps.of_magnitudes().products();
  const auto shifted = [&](double sign) {
    const auto shift = [&](double x, double size, double more) {
      return x + sign * (depth * FLT_EPSILON * size + more);
    };
    return steps.modified(mapped(shift, products, magnitudes, rounding));
  };
  const auto error = [](double x, double low, double high) {
    return std::max(std::abs(low - x), std::abs(high - x)) + kModifierUlps * FLT_EPSILON * std::abs(x);
  };
  return mapped(error, scores, shifted(-1), shifted(1));
}

/// The operands that give what rounding may cost over a cache of words. Each query becomes half its step, and each
/// value the most that the rounding of a page's weights can add, if its own weight is the page's largest.
std::vector<HostTensor> with_word_steps(std::vector<HostTensor> inputs) {
  const HostTensor sizes = graph::absolute(inputs[0]);
  const std::int64_t depth = sizes.shape()[3];
  std::int64_t next = 0;
  double step = 0;
  const auto half_step = [&](double) {
    if (next++ % depth == 0) {
      const auto query = sizes.values<double>().subspan(next - 1, depth);
      const double norm = std::sqrt(std::inner_product(query.begin(), query.end(), query.begin(), 0.0));
      step = 1.01 * std::max(std::ranges::max(query) / ops::kLargestKeyCode, norm / ops::kLargestKeyNorm);
    }
    return step / 2;
  };
  inputs[0] = mapped(half_step, sizes);
  inputs[2] = mapped([](double) { return graph::kPagePositions + 1.0; }, graph::in_f64(inputs[2]));
  return inputs;
}

/// Each number of `rows` replaced by the largest magnitude in its row.
HostTensor sizes_of_rows(const HostTensor& rows) {
  const HostTensor magnitudes = graph::absolute(rows);
  const std::int64_t length = rows.shape()[3];
  std::int64_t next = 0;
  double size = 0;
  const auto of_element = [&](double) {
    if (next++ % length == 0) size = std::ranges::max(magnitudes.values<double>().subspan(next - 1, length));
    return size;
  };
  return mapped(of_element, magnitudes);
}

}  // namespace

HostTensor attention_error(const graph::ReferenceCall& call, const HostTensor& reference, ElementType rounded_to) {
  // Kernels take smaller weights for zero, and an exponential near there is off by about so many ulps.
  constexpr double kLeastWeight = 0x1p-79;
  constexpr double kExponentialUlps = 128;
  const ops::AttentionReference steps(call);
  const HostTensor products = steps.products();
  const HostTensor scores = steps.modified(products);
  const HostTensor weights = steps.softmax(scores);
  HostTensor of_queries = mapped([](double) { return 0.0; }, products);
  HostTensor of_weights = mapped([](double) { return 0.0; }, graph::in_f64(reference));
  if (ops::attention_operands(call.node).key_scales) {
    const std::vector<HostTensor> inputs = with_word_steps(call.inputs);
    const graph::ReferenceCall of_steps{call.node, inputs, call.sizes};
    const ops::AttentionReference rounded = ops::AttentionReference(of_steps).of_magnitudes();
    of_queries = rounded.products();
    of_weights = rounded.weighted_values(weights);
  } else if (rounded_to == ElementType::i16) {
    // A term is off by half a step of each of its rows. A value's share covers its step and that of its weight.
    constexpr double kShareOfValue = 0.01;
    const double share_of_term = 1.02 / static_cast<double>(kernels::largest_key_word(call.inputs[0].shape()[3]));
    std::vector<HostTensor> inputs = call.inputs;
    for (HostTensor& rows : std::span(inputs).first(3)) rows = sizes_of_rows(rows);
    const graph::ReferenceCall of_sizes{call.node, inputs, call.sizes};
    const ops::AttentionReference sizes(of_sizes);
    of_queries = mapped([&](double size) { return share_of_term * size; }, sizes.products());
    of_weights = mapped([](double size) { return kShareOfValue * size; }, sizes.weighted_values(weights));
  } else if (rounded_to == ElementType::bf16) {
    // Each of the two factors of a term is off by at most 2^-8.
    const auto of_terms = [](double magnitudes) { return 0x1.01p-7 * magnitudes; };
    of_queries = mapped(of_terms, steps.of_magnitudes().products());
    of_weights = mapped(of_terms, steps.of_magnitudes().weighted_values(weights));
  }
  const HostTensor errors =
      score_errors(steps, products, scores, of_queries, static_cast<double>(call.inputs[0].shape()[3]));
  const std::int64_t keys = scores.shape()[3];
  const bool is_in_words = ops::attention_operands(call.node).key_scales || rounded_to == ElementType::i16;
  const double rounding =
      (static_cast<double>(keys) + kExponentialUlps) * FLT_EPSILON + (is_in_words ? loop::kCoarseWeightError : 0);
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
  const auto whole_error = [&](double through_value, double size, double of_rounding) {
    const double error = through_value + of_rounding + FLT_MIN + of_totals[element++ / width] * size;
    return std::isfinite(error) ? error : NAN;
  };
  return mapped(whole_error, through_values, graph::absolute(reference), of_weights);
}

}  // namespace planish::verify
