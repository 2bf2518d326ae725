// What packing does to the weights of a paired product (see pairing.h), and what it finds out about them.
//
// Pairing adds an activation to a weight, so the two must be of like size. Each row and each column of the weights is
// therefore divided by a power of two, which brings the root mean square of every column near one and loses no bit.
#pragma once

#include "ir/graph/graph.h"

namespace planish::kernels {

/// Where each kind of number lies among the factors of one matrix. Every kind starts a cache line, and zeros fill the
/// gaps. The factor of each row comes first; it is at most one, and zero for a row of zeros.
struct BalanceLayout {
  BalanceLayout(std::int64_t depth, std::int64_t columns);

  std::int64_t column_factors;  ///< Zero for a column of zeros.
  /// Minus the sum that pairing adds to each result in a column, or NaN if the column must be multiplied plainly.
  std::int64_t column_terms;
  /// One number: 1, or 0 if the whole matrix stays plain. All its factors are then one.
  std::int64_t is_balanced;
  std::int64_t size;
};

/// A column may have this many weights that are next to zero. A row of activations is paired only if it has twice as
/// many that count, so that no result rests on a few small terms beside large ones that cancel.
constexpr std::int64_t most_negligible_weights(std::int64_t depth) { return depth / 128 + 1; }

/// A row's or a column's term may be this many times its sum of squares over the root of the depth. That is eight
/// standard deviations for independent numbers. A larger term would cost the accumulators digits.
constexpr double kLargestTerm = 6;

struct BalancedWeights {
  graph::Value matrices;  ///< Each weight over the factors of its row and its column.
  graph::Value factors;   ///< [matrices, BalanceLayout::size]
};

/// `matrices` are weights of f32: [matrices, depth, columns], with a depth that four divides.
BalancedWeights balance(graph::Value matrices);

}  // namespace planish::kernels
