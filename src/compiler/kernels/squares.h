// Kernels whose reads are contiguous along one axis and whose writes along another. They move squares of elements,
// which they transpose in registers.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {

/// A value that a kernel computes, and where it goes.
struct StoredValue {
  graph::Value value;
  View view;

  void store(Evaluator& evaluator, const Shape& index) const {
    evaluator.store(view.pointer, view.at(index), evaluator.read(value, index));
  }
};

/// Writes `target` in squares and returns true, or writes nothing if no read would gain. `otherwise` writes the loops
/// for the runs in which a free size turns out too small for a square. The kernel must have no anchor.
bool write_in_squares(Kernel& kernel, const StoredValue& target, const loop::Builder::Body& otherwise);

}  // namespace planish::kernels
