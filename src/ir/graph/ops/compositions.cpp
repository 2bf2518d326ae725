#include "base/convert.h"
#include "base/error.h"
#include "base/order.h"
#include "ir/graph/arithmetic.h"

namespace planish::ops {
namespace {

Order channels_last_order(Value x) {
  if (x.rank() < 3) throw UserError("expected [batch, channels, spatial...], not {}", x.type().str());
  Order order = identity_order(x.rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Value divide_by_size(Value x, const Dim& count) {
  return count == 1 ? x : div(x, size_as(x.graph(), count, x.dtype()));
}

}  // namespace

Value channels_last(Value x) { return transpose(x, channels_last_order(x)); }

Value channels_first(Value x) { return transpose(x, inverse_order(channels_last_order(x))); }

Value kernel_first(Value weights) {
  Order order = channels_last_order(weights);
  std::ranges::rotate(order, order.begin() + 1);
  return transpose(weights, order);
}

Value real_part(Value z) { return bit_cast(cast(bit_cast(z, ElementType::u64), ElementType::u32), ElementType::f32); }

Value imaginary_part(Value z) {
  const Value bits = bit_cast(z, ElementType::u64);
  return real_part(shift_right(bits, scalar_like(bits, 32)));
}

Value make_complex(Value real, Value imaginary) {
  const Value low = cast(bit_cast(real, ElementType::u32), ElementType::u64);
  const Value high = cast(bit_cast(imaginary, ElementType::u32), ElementType::u64);
  return bit_cast(bit_or(low, shift_left(high, scalar_like(high, 32))), ElementType::c64);
}

Value filled(Graph& graph, ElementType dtype, const Shape& shape, double value) {
  return broadcast(constant(graph, convert(HostTensor::of<double>(ElementType::f64, {}, {value}), dtype)), shape);
}

Value logical_not(Value x) { return bit_xor(x, scalar_like(x, 1)); }

Value is_nan(Value x) { return logical_not(equal(x, x)); }

Value clamp(Value x, Value low, Value high) { return minimum(maximum(x, low), high); }

Value mirrored(Value x) {
  if (x.dtype() == ElementType::boolean) return logical_not(x);
  return is_float(x.dtype()) ? -x : -x - 1;
}

Value modulo(Value a, Value b) {
  const Value rest = is_float(a.dtype()) ? math("fmod", {a, b}) : a - a / b * b;
  const Value zero = scalar_like(a, 0);
  const Value is_opposite = select(less(b, zero), less(zero, rest), less(rest, zero));
  const Value result = select(is_opposite, rest + b, rest);
  return is_float(a.dtype()) ? select(less(b, zero), -abs(result), abs(result)) : result;
}

Value all(Value x) {
  return logical_not(reshape(reduce(Reduction::max, logical_not(x), identity_order(x.rank())), {}));
}

Value relu(Value x) { return maximum(x, scalar_like(x, 0)); }

Value sigmoid(Value x) {
  // In this form exp cannot overflow, so results near zero keep their digits.
  const Value one = scalar_like(x, 1);
  const Value small = exp(neg(abs(x)));
  return div(select(less(x, scalar_like(x, 0)), small, one), add(one, small));
}

Value sum(Value x, const Extents& axes) { return reduce(Reduction::sum, x, axes); }

Value argmax(Value x, int axis) {
  const Value is_largest = bit_or(equal(x, reduce(Reduction::max, x, {axis})), is_nan(x));
  const Value positions = along(iota(x.graph(), x.dim(axis)), axis, x.rank());
  return -reduce(Reduction::max, -select(is_largest, positions, size_as(x.graph(), x.dim(axis))), {axis});
}

Value mean(Value x, const Extents& axes) {
  Dim count = 1;
  for (const std::int64_t axis : std::set(axes.begin(), axes.end())) count *= x.shape().at(axis);
  return divide_by_size(reduce(Reduction::sum, x, axes), count);
}

Value softmax(Value x, const Extents& axes) {
  const Value powers = exp(sub(x, reduce(Reduction::max, x, axes)));
  return div(powers, reduce(Reduction::sum, powers, axes));
}

Value log_of_exponentials(Value shifted, const Extents& axes) {
  // The largest term is 1, and is kept out of the sum, where it would swamp the digits of the others.
  const Value is_peak = equal(shifted, 0);
  const Value peaks = sum(cast(is_peak, shifted.dtype()), axes);
  return math("log1p", {sum(select(is_peak, 0, exp(shifted)), axes) + (peaks - 1)});
}

Value average_pool(Value x, const Window& window, const Window& counted) {
  const Value sums = pool(Reduction::sum, x, window);
  // Pool a plane of ones that has the counted padding, and only the rest as padding.
  Window rest = window;
  Shape plane(x.rank(), 1);
  for (int axis = 0; axis < window.rank(); ++axis) {
    plane[axis + 1] = x.dim(axis + 1) + counted.pads_before[axis] + counted.pads_after[axis];
    rest.pads_before[axis] = window.pads_before[axis] - counted.pads_before[axis];
    rest.pads_after[axis] = window.pads_after[axis] - counted.pads_after[axis];
  }
  if (!rest.is_padded()) return divide_by_size(sums, window.taps());
  return div(sums, pool(Reduction::sum, broadcast(scalar_like(x, 1), plane), rest));
}

}  // namespace planish::ops
