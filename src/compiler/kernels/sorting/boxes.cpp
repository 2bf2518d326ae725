#include "compiler/kernels/sorting/boxes.h"

namespace planish::kernels {

using loop::PrimExpr;

BoxExpr BoxExpr::read(loop::Builder& builder, const PrimExpr& boxes, const Dim& first, bool from_centres) {
  BoxExpr box;
  for (int axis = 0; axis < 2; ++axis) {
    const PrimExpr a = builder.let(loop::load(boxes, first + axis));
    const PrimExpr b = builder.let(loop::load(boxes, first + axis + 2));
    box.parts[axis] = builder.let(from_centres ? a - b * loop::real(0.5) : loop::minimum(a, b));
    box.parts[axis + 2] = builder.let(from_centres ? a + b * loop::real(0.5) : loop::maximum(a, b));
  }
  box.parts[kArea] = builder.let((box.parts[2] - box.parts[0]) * (box.parts[3] - box.parts[1]));
  return box;
}

PrimExpr BoxExpr::overlaps(loop::Builder& builder, const BoxExpr& other, const PrimExpr& threshold) const {
  // A NaN reaches the result through the area, so these selects need not keep it, and are one instruction each.
  const auto lesser = [](const PrimExpr& a, const PrimExpr& b) { return loop::select(loop::less(a, b), a, b); };
  const auto greater = [](const PrimExpr& a, const PrimExpr& b) { return loop::select(loop::less(b, a), a, b); };
  const auto overlap = [&](int axis) {
    const PrimExpr high = lesser(parts[axis + 2], other.parts[axis + 2]);
    return builder.let(greater(builder.let(high - greater(parts[axis], other.parts[axis])), loop::real(0)));
  };
  const PrimExpr width = overlap(0);
  const PrimExpr shared = builder.let(width * overlap(1));
  return loop::less(threshold, shared / (parts[kArea] + other.parts[kArea] - shared));
}

}  // namespace planish::kernels
