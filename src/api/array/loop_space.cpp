#include "api/array/loop_space.h"

#include "base/order.h"

namespace planish::lazy {
namespace {

Dim size_symbol(std::size_t axis) { return Dim::symbol(fmt::format("size{}", axis)); }

}  // namespace

std::size_t LoopSpace::add(const Extents& shape, const Extents& strides) {
  Extents& own = strides_.emplace_back(sizes_.size(), 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    own[own.size() - shape.size() + axis] = shape[axis] == 1 ? 0 : strides[axis];
  return strides_.size() - 1;
}

void LoopSpace::follow(std::size_t model, std::size_t result) {
  Order order = identity_order(static_cast<int>(sizes_.size()));
  std::ranges::sort(order, {}, [&](std::int64_t axis) {
    return std::pair(spans(model, axis) ? -std::abs(strides_[model][axis]) : INT64_MIN, axis);
  });
  Order kept = order;
  std::erase_if(kept, [&](std::int64_t axis) { return !spans(result, axis); });
  if (!std::ranges::is_sorted(kept)) return;
  sizes_ = permuted(sizes_, order);
  for (Extents& strides : strides_) strides = permuted(strides, order);
}

void LoopSpace::merge_axes(std::size_t kept) {
  std::size_t rank = 0;
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
    const bool may_go = axis + kept < sizes_.size();
    if (may_go && sizes_[axis] == 1) continue;
    const auto continues = [&](const Extents& strides) {
      return strides[rank - 1] == strides[axis] * std::max<std::int64_t>(sizes_[axis], 1);
    };
    if (may_go && rank > 0 && std::ranges::all_of(strides_, continues)) {
      sizes_[rank - 1] *= sizes_[axis];
    } else {
      sizes_[rank++] = sizes_[axis];
    }
    for (Extents& strides : strides_) strides[rank - 1] = strides[axis];
  }
  sizes_.resize(rank);
  for (Extents& strides : strides_) strides.resize(rank);
}

bool LoopSpace::is_dense(std::size_t operand) const {
  if (std::ranges::count(sizes_, 0) > 0) return true;
  std::int64_t dense = 1;
  for (std::size_t axis = sizes_.size(); axis-- > 0;) {
    if (!spans(operand, axis)) continue;
    if (strides_[operand][axis] != dense) return false;
    dense *= sizes_[axis];
  }
  return true;
}

void LoopSpace::describe(std::size_t operand, std::string& key) const {
  const bool dense = is_dense(operand);
  for (const std::int64_t stride : strides_[operand]) {
    if (stride < 0) key += '-';
    key += stride == 0 ? '0' : dense ? 'd' : std::abs(stride) == 1 ? '1' : 'n';
  }
}

// An empty input carries the sizes, since an axis may be broadcast in every operand. Another carries strides.
Shape LoopSpace::declare_sizes(graph::Graph& graph, const Extents& typical) const {
  Shape carrier{0};
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
    carrier.push_back(size_symbol(axis));
    if (!typical.empty()) graph.declare_size(*carrier.back().symbol_name(), typical[axis]);
  }
  graph.add_input("sizes", {ElementType::u8, carrier});
  return {carrier.begin() + 1, carrier.end()};
}

void LoopSpace::pass_sizes(KernelCall& call) const {
  Extents carrier(sizes_.size() + 1, 0);
  std::ranges::copy(sizes_, carrier.begin() + 1);
  call.add_input(nullptr, carrier);
}

Value LoopSpace::declare(graph::Graph& graph, std::size_t operand, Dtype dtype,
                         std::optional<std::size_t> lacked) const {
  const std::string name = fmt::format("x{}", operand);
  Shape shape;
  Shape strides;
  Shape carrier{0};
  Dim offset = 0;
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
    if (axis == lacked) continue;
    const std::int64_t stride = strides_[operand][axis];
    const Dim step = std::abs(stride) > 1 ? carrier.emplace_back(Dim::symbol(fmt::format("{}_step{}", name, axis)))
                                          : Dim(std::abs(stride));
    shape.push_back(stride == 0 ? 1 : size_symbol(axis));
    strides.push_back(stride < 0 ? step * -1 : step);
    if (stride < 0) offset += step * (shape.back() - 1);
  }
  if (is_dense(operand)) return graph.add_input(name, {internal(dtype), shape});
  graph.add_input(name + "_steps", {ElementType::u8, carrier});
  return ops::as_strided(graph.add_input(name, {internal(dtype), {Dim::symbol(name + "_span")}}), shape, strides,
                         offset);
}

void LoopSpace::pass(KernelCall& call, std::size_t operand, std::byte* data, Dtype dtype,
                     std::optional<std::size_t> lacked) const {
  const Extents& strides = strides_[operand];
  if (is_dense(operand)) {
    Extents shape;
    shape.reserve(sizes_.size());
    for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
      if (axis != lacked) shape.push_back(strides[axis] == 0 ? 1 : sizes_[axis]);
    }
    call.add_input(data, shape);
    return;
  }
  Extents carrier{0};
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
    if (std::abs(strides[axis]) > 1) carrier.push_back(std::abs(strides[axis]));
    span += std::abs(strides[axis]) * (sizes_[axis] - 1);
    if (strides[axis] < 0) data += strides[axis] * (sizes_[axis] - 1) * size_of(dtype);
  }
  call.add_input(nullptr, carrier);
  call.add_input(data, {span});
}

}  // namespace planish::lazy
