// Helpers for the operators' reference computations.
#pragma once

#include <cmath>
#include <limits>

#include "base/convert.h"
#include "ir/graph/op.h"

namespace planish::graph {

template <class T>
constexpr ElementType kWideType =
    std::is_floating_point_v<T> ? ElementType::f64 : (std::is_signed_v<T> ? ElementType::i64 : ElementType::u64);

/// Calls `body` with a zero of the C++ type in which the reference computes on `dtype`.
template <class Body>
HostTensor in_wide_type(ElementType dtype, const Body& body) {
  if (is_float(dtype)) return body(double{});
  return is_signed_integer(dtype) ? body(std::int64_t{}) : body(std::uint64_t{});
}

/// Integers wrap to their declared type, while floats keep their extra precision.
inline HostTensor as_result(const HostTensor& wide, ElementType declared) {
  return is_float(declared) ? wide : convert(wide, declared);
}

template <class T>
T wrapping_add(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a + b;
  } else {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  }
}

template <class T>
T wrapping_multiply(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a * b;
  } else {
    return static_cast<T>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  }
}

/// NaN wins.
template <class T>
T greater_of(T a, T b) {
  return a < b || std::isnan(b) ? b : a;
}

template <class T>
T combine(Reduction kind, T a, T b)
  requires std::is_arithmetic_v<T>
{
  if (kind == Reduction::product) return wrapping_multiply(a, b);
  return kind == Reduction::sum ? wrapping_add(a, b) : greater_of(a, b);
}

/// A wide tensor with every element the identity of `kind` for `dtype`.
template <class T>
HostTensor filled_with_identity(Reduction kind, ElementType dtype, const Extents& shape) {
  const loop::PrimExpr identity = identity_of(kind, {dtype});
  HostTensor tensor(kWideType<T>, shape);
  std::ranges::fill(tensor.mutable_values<T>(),
                    is_float(dtype) ? static_cast<T>(identity->real) : static_cast<T>(identity->integer.constant()));
  return tensor;
}

/// accumulators[i] += scale * row[i]
template <class T>
void add_scaled_row(T* __restrict accumulators, T scale, const T* __restrict row, std::int64_t length) {
  for (std::int64_t i = 0; i < length; ++i)
    accumulators[i] = wrapping_add(accumulators[i], wrapping_multiply(scale, row[i]));
}

/// Any tensor in f64, also one of a quantised type.
HostTensor in_f64(const HostTensor& tensor);
/// The absolute values, in f64.
HostTensor absolute(const HostTensor& tensor);
/// A copy in `dtype` that shares no memory with `tensor`.
HostTensor writable_copy(const HostTensor& tensor, ElementType dtype);

/// Applies `function` to the elements of f64 tensors of one shape, in row-major order.
template <class Function, class... Others>
HostTensor mapped(const Function& function, const HostTensor& first, const Others&... others) {
  HostTensor result(ElementType::f64, first.shape());
  const std::span<double> out = result.mutable_values<double>();
  const auto fill = [&](const auto&... in) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = function(in[i]...);
  };
  fill(first.values<double>(), others.template values<double>()...);
  return result;
}

/// Row-major. An empty shape has one index.
void for_each_index(const Extents& shape, const std::function<void(const Extents&)>& visit);

/// Element `index` of a tensor is at offset + dot(index, strides).
struct Strided {
  std::int64_t offset = 0;
  Extents strides;

  static Strided dense(const Extents& shape);
  /// As `dense`, but any index along an axis of extent 1 finds its one element.
  static Strided broadcasting(const Extents& shape);
  std::int64_t at(const Extents& index) const;
};

void copy_elements(const Extents& shape, const HostTensor& from, const Strided& source, HostTensor& to,
                   const Strided& target);
HostTensor gather_elements(const Extents& shape, const HostTensor& from, const Strided& source);
/// `shape` has the tensor's rank.
HostTensor broadcast_elements(const HostTensor& tensor, const Extents& shape);

}  // namespace planish::graph
