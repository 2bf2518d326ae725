#include "verify/attention_error.h"

#include <cfloat>
#include <cmath>
#include <numeric>

#include "compiler/kernels/attention/word_operands.h"
#include "ir/graph/attention.h"
#include "ir/graph/reference.h"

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
      step = 1.01 * std::max(std::ranges::max(query) / INT16_MAX, norm / ops::kLargestKeyNorm);
    }
    return step / 2;
  };
  inputs[0] = mapped(half_step, sizes);
  inputs[2] = mapped([](double) { return graph::kPagePositions + 1.0; }, graph::in_f64(inputs[2]));
  return inputs;
}

/// The largest magnitude in each column of each head of `rows`, as [head, column].
std::vector<double> sizes_of_columns(const HostTensor& rows) {
  const HostTensor magnitudes = graph::absolute(rows);
  const std::int64_t columns = rows.shape()[3];
  std::vector<double> sizes(rows.shape()[0] * rows.shape()[1] * columns);
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    double& size = sizes[i / (rows.shape()[2] * columns) * columns + i % columns];
    size = std::max(size, magnitudes.values<double>()[i]);
  }
  return sizes;
}

/// What rounding dense queries and keys to words may cost each of `products`. A term is off by half a step of its key's
/// column, and by half a step of its query's largest term.
HostTensor of_dense_queries_in_words(const HostTensor& queries, const HostTensor& keys, const HostTensor& products) {
  const HostTensor magnitudes = graph::absolute(queries);
  const std::vector<double> sizes = sizes_of_columns(keys);
  const std::int64_t depth = queries.shape()[3];
  const double half_step = 0.51 / static_cast<double>(kernels::largest_key_word(depth));
  std::vector<double> of_rows(queries.size() / depth);
  for (std::int64_t row = 0; row < std::ssize(of_rows); ++row) {
    double largest = 0;
    double sum = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      const double term = magnitudes.values<double>()[row * depth + k] * sizes[row / queries.shape()[2] * depth + k];
      largest = std::max(largest, term);
      sum += term;
    }
    of_rows[row] = (static_cast<double>(depth) * largest + sum) * half_step;
  }
  std::int64_t element = 0;
  return mapped([&](double) { return of_rows[element++ / keys.shape()[2]]; }, products);
}

/// What rounding the weights and dense values to words may cost each of `results`.
HostTensor of_dense_values_in_words(const HostTensor& values, const HostTensor& results) {
  constexpr double kShareOfColumn = 0.01;
  const std::vector<double> sizes = sizes_of_columns(values);
  const std::int64_t width = values.shape()[3];
  std::int64_t next = 0;
  const auto of_element = [&](double) {
    const std::int64_t element = next++;
    return kShareOfColumn * sizes[element / (results.shape()[2] * width) * width + element % width];
  };
  return mapped(of_element, results);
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
    of_queries = of_dense_queries_in_words(call.inputs[0], call.inputs[1], products);
    of_weights = of_dense_values_in_words(call.inputs[2], of_weights);
  } else if (rounded_to == ElementType::bf16) {
    // Each of the two factors of a term is off by at most 2^-8.
    const auto of_terms = [](double magnitudes) { return 0x1.01p-7 * magnitudes; };
    of_queries = mapped(of_terms, steps.of_magnitudes().products());
    of_weights = mapped(of_terms, steps.of_magnitudes().weighted_values(weights));
  }
  const HostTensor errors =
      score_errors(steps, products, scores, of_queries, static_cast<double>(call.inputs[0].shape()[3]));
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
  const auto whole_error = [&](double through_value, double size, double of_rounding) {
    const double error = through_value + of_rounding + FLT_MIN + of_totals[element++ / width] * size;
    return std::isfinite(error) ? error : NAN;
  };
  return mapped(whole_error, through_values, graph::absolute(reference), of_weights);
}

}  // namespace planish::verify
