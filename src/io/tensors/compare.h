#pragma once

#include <cstdint>

#include "io/tensors/lazy_tensor.h"

namespace planish::io {

/// Elements match if |a - b| <= absolute + relative * |b|, if they are equal, or if both are NaN.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

struct TensorComparison {
  std::int64_t mismatches = 0;
  Extents first_mismatch;
  double max_error = 0;  ///< Over all elements. Infinite if only one of a pair is NaN.
  double rms_error = 0;
};

/// Compares the values of two tensors of one shape and any types. The parts of a complex number are judged separately.
TensorComparison compare(const LazyTensor& a, const LazyTensor& b, Tolerance tolerance = {});

}  // namespace planish::io
