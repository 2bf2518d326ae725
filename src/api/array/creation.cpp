#include <array>
#include <cmath>

#include "api/array/node.h"
#include "base/convert.h"

namespace planish {

using namespace lazy;

namespace {

/// Element i is `number(i)`, cast to `dtype`.
template <class Number>
array generated(const Extents& shape, Dtype dtype, Number number) {
  const auto compute = [number](const LazyNode& node) {
    using T = decltype(number(0));
    const std::int64_t count = element_count(node.shape);
    Memory memory = allocate(count * size_of(node.dtype));
    std::array<T, 1024> piece;
    for (std::int64_t first = 0; first < count; first += std::ssize(piece)) {
      const std::int64_t length = std::min(std::ssize(piece), count - first);
      for (std::int64_t i = 0; i < length; ++i) piece[i] = number(first + i);
      convert_elements(internal(dtype_of<T>()), std::as_bytes(std::span(piece)).data(), internal(node.dtype),
                       memory.get() + first * size_of(node.dtype), length);
    }
    return memory;
  };
  return make(dtype, shape, {}, {.compute = compute});
}

/// A matrix that holds each element's column minus its row.
array diagonal_numbers(std::int64_t rows, std::int64_t columns) { return iota({columns}) - iota({rows, 1}); }

}  // namespace

array lazy::iota(const Extents& shape, Dtype dtype) {
  return generated(shape, dtype, [](std::int64_t i) { return i; });
}

array full(const Extents& shape, const Operand& value, std::optional<Dtype> dtype) {
  return broadcast_to(asarray(value, dtype), shape);
}
array zeros(const Extents& shape, Dtype dtype) { return full(shape, 0, dtype); }
array ones(const Extents& shape, Dtype dtype) { return full(shape, 1, dtype); }
array zeros_like(const array& x) { return zeros(x.shape(), x.dtype()); }
array ones_like(const array& x) { return ones(x.shape(), x.dtype()); }

array arange(const Operand& start, const Operand& stop, const Operand& step, std::optional<Dtype> dtype) {
  const Dtype given = from_values({start, stop, step}, {3}).dtype();
  const Dtype type = dtype.value_or(given == bool_ ? int32 : given);
  const auto numbers = [&]<class T>(T) {
    const auto number = [](const Operand& x) { return asarray(x, dtype_of<T>()).template item<T>(); };
    return std::array{number(start), number(stop), number(step)};
  };
  const auto checked = [](auto count) {
    if (!(count < 0x1p62)) throw UserError("arange needs finite bounds and a step that is not zero");
    return count > 0 ? static_cast<std::int64_t>(count) : 0;
  };
  if (given < float16) {
    const auto [first, end, stride] = numbers(std::int64_t{});
    const __int128 count = stride == 0 ? INT64_MAX : (__int128{end} - first + stride + (stride > 0 ? -1 : 1)) / stride;
    return generated({checked(count)}, type,
                     [=](std::int64_t i) { return static_cast<std::int64_t>(first + __int128{i} * stride); });
  }
  const auto [first, end, stride] = numbers(double{});
  return generated({checked(stride == 0 ? INFINITY : std::ceil((end - first) / stride))}, type,
                   [=](std::int64_t i) { return first + static_cast<double>(i) * stride; });
}

array linspace(double start, double stop, std::int64_t num, bool endpoint, Dtype dtype) {
  const std::int64_t steps = endpoint && num > 1 ? num - 1 : num;
  const double step = (stop - start) / static_cast<double>(std::max<std::int64_t>(steps, 1));
  return generated({num}, dtype,
                   [=](std::int64_t i) { return i == steps ? stop : start + static_cast<double>(i) * step; });
}

array eye(std::int64_t n, std::optional<std::int64_t> m, std::int64_t k, Dtype dtype) {
  return astype(diagonal_numbers(n, m.value_or(n)) == k, dtype);
}
array tril(const array& x, std::int64_t k) { return where(diagonal_numbers(x.shape(-2), x.shape(-1)) <= k, x, false); }
array triu(const array& x, std::int64_t k) { return where(diagonal_numbers(x.shape(-2), x.shape(-1)) >= k, x, false); }

}  // namespace planish
