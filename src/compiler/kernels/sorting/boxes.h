// The arithmetic of non-maximum suppression, for CPUs and GPUs alike.
#pragma once

#include <array>

#include "ir/loop/builder.h"

namespace planish::kernels {

/// A box in f32, or one in each lane.
struct BoxExpr {
  /// The box whose four numbers start at `first`.
  static BoxExpr read(loop::Builder& builder, const loop::PrimExpr& boxes, const Dim& first, bool from_centres);

  /// True where the intersection over union is greater than `threshold`. A box with a NaN overlaps no other.
  loop::PrimExpr overlaps(loop::Builder& builder, const BoxExpr& other, const loop::PrimExpr& threshold) const;

  static constexpr int kArea = 4;
  /// The low edges on both axes, the high edges, and the area.
  std::array<loop::PrimExpr, kArea + 1> parts;
};

}  // namespace planish::kernels
