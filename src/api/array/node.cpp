#include "api/array/node.h"

#include <atomic>

namespace planish {

detail::LazyNode::~LazyNode() {
  // Inputs are released in a loop, since recursive destructors would overflow the stack on a long chain.
  if (base) inputs.push_back(std::move(base));
  while (!inputs.empty()) {
    const lazy::NodePtr input = std::move(inputs.back());
    inputs.pop_back();
    if (input.use_count() > 1) continue;
    std::ranges::move(std::exchange(input->inputs, {}), std::back_inserter(inputs));
    if (input->base) inputs.push_back(std::move(input->base));
  }
}

namespace lazy {

array make(Dtype dtype, Extents shape, const std::vector<array>& inputs, Recipe recipe) {
  byte_size(internal(dtype), shape);  // Refuses impossible shapes.
  auto node = std::make_shared<LazyNode>();
  static std::atomic<std::uint64_t> count;
  node->number = count.fetch_add(1, std::memory_order_relaxed);
  node->dtype = dtype;
  node->shape = std::move(shape);
  // An f16 or bf16 result is rounded at once, so that its value does not depend on which operations it is fused with.
  if (is_half(internal(dtype)) && recipe.build && !recipe.relayout && (recipe.kind != Kind::other || recipe.compute))
    recipe.build = [build = std::move(recipe.build)](Values operands) { return ops::rounded(build(operands)); };
  node->recipe = std::move(recipe);
  node->inputs.reserve(inputs.size());
  for (const array& input : inputs) {
    node->inputs.push_back(input.node());
    node->is_traced |= input.node()->is_traced;
  }
  return array(std::move(node));
}

array from_memory(Dtype dtype, Extents shape, Memory memory) {
  array result = make(dtype, std::move(shape), {}, {});
  result.node()->data = std::move(memory);
  return result;
}

array elementwise(std::string signature, Dtype dtype, const std::vector<array>& operands, Build build) {
  Extents shape = operands[0].shape();
  for (const array& operand : operands) {
    if (operand.ndim() > 0 && operand.shape() != shape) shape = broadcast_shapes(shape, operand.shape());
  }
  return make(dtype, std::move(shape), operands, {Kind::elementwise, std::move(signature), std::move(build)});
}

array compiled(std::string signature, Dtype dtype, Extents shape, const std::vector<array>& inputs,
               std::vector<Shape> shapes, Build build, SizeValues typical) {
  PLANISH_CHECK(shapes.size() == inputs.size());
  return make(dtype, std::move(shape), inputs,
              {.kind = Kind::compiled,
               .signature = std::move(signature),
               .build = std::move(build),
               .shapes = std::move(shapes),
               .typical = std::move(typical)});
}

array size_carrier(Extents sizes) {
  sizes.insert(sizes.begin(), 0);
  array carrier = from_memory(uint8, std::move(sizes), allocate(0));
  carrier.node()->is_literal = true;
  return carrier;
}

Value build_reduction(Kind kind, Value x, const Extents& axes) {
  if (kind == Kind::max) return ops::reduce(graph::Reduction::max, x, axes);
  const Value wide = is_float(x.dtype()) ? ops::cast(x, ElementType::f64) : x;
  const auto reduction = kind == Kind::sum ? graph::Reduction::sum : graph::Reduction::product;
  return ops::cast(ops::reduce(reduction, wide, axes), x.dtype());
}

void require_real(std::string_view operation, const array& x) {
  if (x.dtype() == complex64)
    throw UserError("{} is not defined for {}; apply it to the real or imaginary part", operation, describe(x));
}

int checked_axis(int axis, int rank) {
  if (axis < -rank || axis >= rank) throw UserError("there is no axis {} in an array of rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Extents checked_axes(const Axes& axes, int rank) {
  Extents checked;
  for (int axis = 0; !axes.listed && axis < rank; ++axis) checked.push_back(axis);
  for (const int axis : axes.listed.value_or(std::vector<int>())) {
    checked.push_back(checked_axis(axis, rank));
    if (std::ranges::count(checked, checked.back()) > 1) throw UserError("axis {} is given twice", checked.back());
  }
  return checked;
}

}  // namespace lazy
}  // namespace planish
