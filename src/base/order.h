// Orders of axes.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace planish {

using Order = std::vector<std::int64_t>;

inline Order identity_order(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Item i of the result is items[order[i]].
template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Order& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const std::int64_t position : order) result.push_back(items.at(position));
  return result;
}

inline Order inverse_order(const Order& order) {
  Order inverse(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) inverse.at(order[i]) = static_cast<std::int64_t>(i);
  return inverse;
}

}  // namespace planish
