// Arithmetic on the shapes and indices of row-major arrays.
#include "base/dim.h"
#include "base/error.h"

namespace planish {

Dim product(const Shape& shape, std::size_t begin, std::size_t end) {
  Dim count = 1;
  for (std::size_t axis = begin; axis < std::min(end, shape.size()); ++axis) count *= shape[axis];
  return count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dim dot(const Shape& index, const Shape& strides) {
  PLANISH_CHECK(index.size() == strides.size());
  Dim sum;
  for (std::size_t axis = 0; axis < index.size(); ++axis) sum += index[axis] * strides[axis];
  return sum;
}

Shape unflatten(const Dim& position, const Shape& shape) {
  Shape index(shape.size());
  const auto outermost = std::ranges::find_if(shape, [](const Dim& extent) { return extent != 1; }) - shape.begin();
  Dim rest = position;
  for (auto axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    if (axis == outermost) {
      index[axis] = rest;
    } else if (shape[axis] != 0) {
      index[axis] = rest % shape[axis];
      rest = rest / shape[axis];
    }
  }
  return index;
}

std::vector<std::int64_t> evaluate(const Shape& shape, const SizeValues& values) {
  std::vector<std::int64_t> extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(values));
  return extents;
}

}  // namespace planish
