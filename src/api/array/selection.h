// What NumPy's indices select from an array, for reading and for assigning.
#pragma once

#include "api/array/node.h"

namespace planish::lazy {

struct Selection {
  Selection(const array& x, const std::vector<Index>& indices);

  /// The shape of `x[indices]`.
  Extents shape() const;

  /// A view of the array under the integers and slices, in which the axes that arrays index are neighbours.
  array view;
  // Only where there are arrays among the indices: those axes, and row-major positions in them.
  int first_axis = 0;
  int end_axis = 0;
  std::optional<array> positions;

  /// The view's elements before, in and after those axes.
  Extents blocks() const;
};

/// The flat positions of a mask's true elements, in row-major order. Evaluates the mask.
array true_positions(const array& mask);

}  // namespace planish::lazy
