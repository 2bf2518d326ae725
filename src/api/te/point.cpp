#include "api/te/point.h"

#include "ir/loop/convert.h"

namespace planish::te {

Point::Point(StageLowering& lowering, const Dim& lane, int width)
    : lowering_(lowering), lane_(width > 1 ? *lane.symbol_name() : ""), width_(width) {
  if (width > 1) vectors_.emplace(lane_, loop::ramp(Dim(0), 1, width));
}

void Point::restrict_lanes(const loop::PrimExpr& is_active, bool keeps_first) {
  loop::PrimExpr& mask = keeps_first ? tail_ : guard_;
  mask = lowering_.builder.let(loop::both(mask, is_active), "active");
}

bool Point::is_vector(const Dim& index) const {
  return std::ranges::any_of(vectors_, [&](const auto& vector) { return index.depends_on(vector.first); });
}

loop::PrimExpr Point::number(const Dim& index) const {
  if (!is_vector(index)) return index;
  const std::optional<Dim> stride = index.stride_along(lane_);
  if (const Dim first = index.substitute(lane_, 0); stride && stride->is_constant() && !is_vector(first))
    return loop::ramp(first, stride->constant(), width_);
  return loop::expand(index, [&](const std::string& name) {
    return vectors_.contains(name) ? vectors_.at(name) : loop::variable(name, {});
  });
}

loop::PrimExpr Point::evaluate(const Operation& operation, const Expr& expr, const Bindings& axes) {
  Scope scope{operation, axes, guard_};
  return evaluate(scope, expr);
}

loop::PrimExpr Point::evaluate(Scope& scope, const Expr& expr) {
  if (expr->kind == Kind::index) return number(bound(expr->index, scope.axes));
  if (expr->kind == Kind::number) return loop::literal({ElementType::f64}, expr->number);
  if (const auto found = scope.known.find(&*expr); found != scope.known.end()) return found->second;
  loop::Builder& builder = lowering_.builder;
  std::vector<loop::PrimExpr> operands;
  for (std::size_t i = 0; expr->kind != Kind::read && i < expr->operands.size(); ++i) {
    const loop::PrimExpr operand = evaluate(scope, expr->operands[i]);
    operands.push_back(is_half(operand.type().element) ? loop::convert(builder, operand, ElementType::f32) : operand);
  }
  const loop::PrimExpr value = expr->kind == Kind::read
                                   ? read(scope, *expr)
                                   : loop::convert(builder, expr->generate(builder, operands), internal(expr->dtype));
  return scope.known[&*expr] = builder.let(value);
}

loop::PrimExpr Point::read(Scope& scope, const Expression& read) {
  loop::Builder& builder = lowering_.builder;
  const Tensor& tensor = *read.tensor;
  Shape index;
  loop::PrimExpr inside = loop::boolean(true);
  for (std::size_t axis = 0; axis < read.operands.size(); ++axis) {
    if (read.operands[axis]->kind == Kind::index) {
      index.push_back(bound(read.operands[axis]->index, scope.axes));
    } else {
      const loop::PrimExpr position = evaluate(scope, read.operands[axis]);
      const std::string name = builder.fresh_name("position");
      builder.define(name, position);
      if (position.lanes() > 1) vectors_.emplace(name, loop::variable(name, position.type()));
      index.push_back(Dim::symbol(name, {Interval::kLowest, Interval::kHighest}));
    }
    if (lowering_.safe_reads.contains({&scope.operation, &read, axis})) continue;
    loop::PrimExpr test = loop::in_range(index[axis], tensor->shape[axis]);
    if (!test.known_truth() && is_vector(index[axis]))
      test = loop::less(loop::cast(number(index[axis]), ElementType::u64),
                        loop::cast(tensor->shape[axis], ElementType::u64));
    inside = loop::both(inside, test);
  }
  loop::PrimExpr zero = loop::literal({internal(tensor.dtype())}, 0);
  if (inside.known_truth() == false) return zero;
  inside = builder.let(inside, "inside");
  const loop::PrimExpr guard = loop::both(scope.guard, inside);
  if (!lowering_.schedule[tensor]->is_inlined) return load(region_of(tensor), index, guard);

  Bindings axes;
  for (std::size_t axis = 0; axis < index.size(); ++axis) axes.emplace(symbol_of(tensor->axes[axis]), index[axis]);
  Scope inner{*tensor, axes, guard};
  return loop::select(inside, evaluate(inner, *tensor->term), zero);
}

const TensorBox& Point::region_of(const Tensor& tensor) {
  if (!lowering_.regions.contains(&*tensor)) {
    lowering_.regions[&*tensor] = {lowering_.builder.input(lowering_.values.at(&*tensor)), Shape(tensor->shape.size()),
                                   tensor->shape};
  }
  return lowering_.regions.at(&*tensor);
}

loop::PrimExpr Point::load(const TensorBox& region, const Shape& index, const loop::PrimExpr& guard) const {
  loop::PrimExpr position = number(region.position(index));
  if (guard.lanes() > 1) position = loop::splat(position, width_);
  return loop::load(region.pointer, position, position.lanes() > 1 ? loop::both(guard, tail_) : guard);
}

void Point::store(const TensorBox& region, const Shape& index, const loop::PrimExpr& value) const {
  lowering_.builder.store(region.pointer, loop::splat(number(region.position(index)), width_), value,
                          loop::both(guard_, tail_));
}

}  // namespace planish::te
