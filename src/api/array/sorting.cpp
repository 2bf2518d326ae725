// Sorting, partitioning, and what follows from them.
#include "api/array/moves.h"
#include "api/array/sort_rows.h"
#include "ir/graph/ranking.h"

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

array greatest_of_rows(const array& rows, std::int64_t k) {
  const std::int64_t length = rows.shape(1);
  // Few elements are found fastest by a filter, and many by a partition.
  if (k == 0 || (64 * k > length && !rows.node()->is_traced))
    return ordered_rows(slice(k > 0 && k < length ? ordered_rows(rows, length - k) : rows, 1, length - k, k), {});
  const auto compute = [k](const LazyNode& node) {
    Memory memory = allocate(byte_size(internal(node.dtype), node.shape));
    greatest_in_rows(node.inputs[0]->elements(), k, memory.get());
    return memory;
  };
  const auto build = [k](Values v) { return ops::take(v[0], ops::reverse(ops::top_k(v[0], 1, k, true), 1), 1); };
  return make(rows.dtype(), {rows.shape(0), k}, {rows}, {.build = build, .compute = compute});
}

/// Applies `order` to the lines along `axis`, as the rows of a matrix.
array along(const array& x, std::optional<int> axis, const std::function<array(const array&)>& order) {
  if (!axis) return along(flatten(x), 0, order);
  require_real("an order", x);
  const array lines = moveaxis(size_of(x.dtype()) == 1 ? astype(x, int16) : x, *axis, -1);
  Extents shape(lines.shape().begin(), lines.shape().end() - 1);
  const array rows = order(reshape(lines, {element_count(shape), lines.shape(-1)}));
  shape.push_back(rows.shape(1));
  return moveaxis(reshape(rows, shape), -1, *axis);
}

std::int64_t checked_kth(std::int64_t kth, const array& rows) {
  const std::int64_t length = rows.shape(1);
  if (kth < -length || kth >= length) throw UserError("kth is {}, but the axis has {} elements", kth, length);
  return kth < 0 ? kth + length : kth;
}

}  // namespace

array sort(const array& x, std::optional<int> axis) {
  return astype(along(x, axis, [](const array& rows) { return ordered_rows(rows, {}); }), x.dtype());
}

array argsort(const array& x, std::optional<int> axis) {
  return along(x, axis, [](const array& rows) { return positions_in_rows(rows, {}); });
}

array partition(const array& x, std::int64_t kth, std::optional<int> axis) {
  return astype(along(x, axis, [=](const array& rows) { return ordered_rows(rows, checked_kth(kth, rows)); }),
                x.dtype());
}

array argpartition(const array& x, std::int64_t kth, std::optional<int> axis) {
  return along(x, axis, [=](const array& rows) { return positions_in_rows(rows, checked_kth(kth, rows)); });
}

array topk(const array& x, std::int64_t k, std::optional<int> axis) {
  const auto greatest = [k](const array& rows) {
    if (k < 0 || k > rows.shape(1)) throw UserError("k is {}, but the axis has {} elements", k, rows.shape(1));
    return greatest_of_rows(rows, k);
  };
  return astype(along(x, axis, greatest), x.dtype());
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
