// Sorting, partitioning, and what follows from them.
#include "api/array/moves.h"
#include "api/array/sort_rows.h"

namespace planish {

using namespace lazy;

namespace {

using Kth = std::optional<std::int64_t>;

// In a compiled function the graph's own sort does the work of both, and a sorted row is partitioned too.

array ordered_rows(const array& rows, Kth kth) {
  const auto compute = [kth](const LazyNode& node) {
    const NodePtr& input = node.inputs[0];
    Memory memory = !kth && is_unshared(input) ? input->data : allocate(input->elements().nbytes());
    sort_rows(input->elements(), kth, memory.get());
    return memory;
  };
  return make(rows.dtype(), rows.shape(), {rows},
              {.build = [](Values v) { return ops::take(v[0], ops::argsort(v[0]), 1); }, .compute = compute});
}

array positions_in_rows(const array& rows, Kth kth) {
  if (rows.shape(1) > UINT32_MAX) throw UserError("an axis of {} has more positions than uint32 holds", rows.shape(1));
  const auto compute = [kth](const LazyNode& node) {
    Memory memory = allocate(byte_size(internal(uint32), node.shape));
    argsort_rows(node.inputs[0]->elements(), kth, reinterpret_cast<std::uint32_t*>(memory.get()));
    return memory;
  };
  return make(uint32, rows.shape(), {rows},
              {.build = [](Values v) { return ops::cast(ops::argsort(v[0]), ElementType::u32); }, .compute = compute});
}

array along(array (*order)(const array&, Kth), const array& x, std::optional<int> axis, Kth kth = {}) {
  if (!axis) return along(order, flatten(x), 0, kth);
  require_real("an order", x);
  const std::int64_t length = x.shape(*axis);
  if (kth && (*kth < -length || *kth >= length))
    throw UserError("kth is {}, but axis {} of {} has {} elements", *kth, *axis, describe(x), length);
  if (kth && *kth < 0) *kth += length;
  const array lines = moveaxis(size_of(x.dtype()) == 1 ? astype(x, int16) : x, *axis, -1);
  const array rows = reshape(lines, {length > 0 ? x.size() / length : 0, length});
  return moveaxis(reshape(order(rows, kth), lines.shape()), -1, *axis);
}

}  // namespace

array sort(const array& x, std::optional<int> axis) { return astype(along(ordered_rows, x, axis), x.dtype()); }
array argsort(const array& x, std::optional<int> axis) { return along(positions_in_rows, x, axis); }

array partition(const array& x, std::int64_t kth, std::optional<int> axis) {
  return astype(along(ordered_rows, x, axis, kth), x.dtype());
}

array argpartition(const array& x, std::int64_t kth, std::optional<int> axis) {
  return along(positions_in_rows, x, axis, kth);
}

array topk(const array& x, std::int64_t k, std::optional<int> axis) {
  if (!axis) return topk(flatten(x), k, 0);
  const std::int64_t length = x.shape(*axis);
  if (k < 0 || k > length) throw UserError("k is {}, but axis {} of {} has {} elements", k, *axis, describe(x), length);
  const array parted = k > 0 ? partition(x, length - k, axis) : x;
  return sort(slice(parted, checked_axis(*axis, x.ndim()), length - k, k), axis);
}

array median(const array& x, const Axes& axes, bool keepdims) {
  const Extents chosen = checked_axes(axes, x.ndim());
  std::vector<int> order;
  Extents shape;
  Extents kept = x.shape();
  std::int64_t count = 1;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::ranges::count(chosen, axis) > 0) {
      count *= std::exchange(kept[axis], 1);
    } else {
      order.push_back(axis);
      shape.push_back(x.shape(axis));
    }
  }
  if (count == 0) throw UserError("an empty axis of {} has no median", describe(x));
  order.insert(order.end(), chosen.begin(), chosen.end());
  const array parted = partition(reshape(transpose(x, order), {element_count(shape), count}), count / 2);
  const auto greatest = [&](std::int64_t start, std::int64_t length) {
    return astype(max(slice(parted, 1, start, length), 1), float64);
  };
  const array upper = greatest(count / 2, 1);
  const array middle = count % 2 == 1 ? upper : greatest(0, count / 2) * 0.5 + upper * 0.5;
  // As in NumPy, a NaN makes the median NaN. If there is one, it is in the upper half.
  const array last = greatest(count / 2, count - count / 2);
  return reshape(astype(where(isnan(last), last, middle), inexact_type(x.dtype())), keepdims ? kept : shape);
}

}  // namespace planish
