// Launches with a thread for each element of a result, or for each vector of them.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels::gpu {

/// From the nodes' tensor expressions.
std::string generate_elements(Kernel& kernel);

/// The most neighbours on the last axis that the anchor's epilogue can take at once. `extent` is a multiple.
int epilogue_width(Kernel& kernel, const Dim& extent);

/// A result of which several blocks each compute a part, as in split-K. A second launch combines the parts in a fixed
/// order, and applies the epilogue. With one part, the epilogue follows at once.
class PartialResults : KernelWriter {
 public:
  PartialResults(Kernel& kernel, const Dim& count, ElementType dtype);

  /// `values` are those at `index` and after it on the last axis.
  void deliver(const Dim& part, const Shape& index, const loop::PrimExpr& values) const;
  /// Emits the second launch. Call it after the launch that delivers the parts.
  void combine(graph::Reduction kind, loop::LaunchTraits traits = {}) const;

 private:
  void finish(const Shape& index, const loop::PrimExpr& values) const;
  loop::PrimExpr place_of(const Dim& part, const Shape& index, int lanes) const;

  Dim count_;
  Shape shape_;
  loop::PrimExpr memory_;
};

}  // namespace planish::kernels::gpu
