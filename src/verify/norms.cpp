#include "verify/norms.h"

#include <cmath>

#include "ir/graph/reference.h"

namespace planish::verify {

HostTensor products_of_norms(const HostTensor& activations, const HostTensor& weights,
                             const std::function<HostTensor(const HostTensor&, const HostTensor&)>& multiply) {
  const std::span<const double> values = weights.values<double>();
  const auto columns = static_cast<std::size_t>(weights.shape().back());
  // Sinkhorn's iteration on the squares. It ends with each column's sum over the sizes of the rows.
  std::vector<double> of_rows(values.size() / columns, 1);
  std::vector<double> of_columns(columns);
  const auto measure = [&](bool measures_rows) {
    std::ranges::fill(measures_rows ? of_rows : of_columns, 0);
    for (std::size_t row = 0; row < of_rows.size(); ++row) {
      for (std::size_t column = 0; column < columns; ++column) {
        const double x = values[row * columns + column];
        if (x == 0) continue;
        (measures_rows ? of_rows[row] : of_columns[column]) +=
            x * x / (measures_rows ? of_columns[column] : of_rows[row]);
      }
    }
  };
  for (const bool measures_rows : {false, true, false, true, false}) measure(measures_rows);

  std::size_t i = 0;
  const HostTensor sizes = graph::mapped([&](double) { return of_rows[i++ / columns]; }, weights);
  const HostTensor squares = multiply(graph::mapped([](double x) { return x * x; }, activations), sizes);
  i = 0;
  return graph::mapped([&](double of_row) { return std::sqrt(of_row * of_columns[i++ % columns]); }, squares);
}

}  // namespace planish::verify
