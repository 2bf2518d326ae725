// Lazy arrays, with the names and the type rules of MLX. See docs/arrays.md.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <variant>

#include "planish/ndarray.h"

#pragma GCC visibility push(default)
namespace planish {

namespace detail {
struct LazyNode;
}
class Operand;

/// An immutable value that is computed when it is first needed. Copies are cheap, and safe in any thread.
class array {
 public:
  /// Copies the elements. Unless `dtype` says otherwise, float64 becomes float32.
  explicit array(const NDArray& elements, std::optional<Dtype> dtype = {});
  template <Element T>
  explicit array(T value, std::optional<Dtype> dtype = {}) : array(NDArray{&value, dtype_of<T>()}, dtype) {}
  template <Element T>
  array(std::initializer_list<T> values, std::optional<Dtype> dtype = {})
      : array(NDArray::view(values, {std::ssize(values)}), dtype) {}
  explicit array(std::shared_ptr<detail::LazyNode> node) : node_(std::move(node)) {}

  Dtype dtype() const;
  const Extents& shape() const;
  /// A negative axis counts from the end, here and everywhere.
  std::int64_t shape(int axis) const;
  int ndim() const { return static_cast<int>(shape().size()); }
  std::int64_t size() const;
  std::size_t nbytes() const { return size() * size_of(dtype()); }

  /// Evaluates the array, and returns a dense view of its elements.
  NDArray ndarray() const;
  /// Evaluates an array of one element, and casts that to `T`.
  template <Element T>
  T item() const {
    return only_element(dtype_of<T>()).template values<T>()[0];
  }

  const std::shared_ptr<detail::LazyNode>& node() const { return node_; }

 private:
  NDArray only_element(Dtype dtype) const;

  std::shared_ptr<detail::LazyNode> node_;
};

/// An array or a number. A number takes the type of the array that it is combined with, unless that would lose its
/// kind: 2 beside a float16 array is float16, but 0.5 beside an int32 array is float32.
class Operand {
 public:
  Operand(array given) : value(std::move(given)) {}
  Operand(std::complex<double> given) : value(given) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T given) : value(std::in_place_type<Stored<T>>, given) {}

  std::variant<bool, std::int64_t, std::uint64_t, double, std::complex<double>, array> value;

 private:
  template <class T>
  using Stored = std::conditional_t<std::is_same_v<T, bool> || std::is_same_v<T, std::uint64_t>, T,
                                    std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>;
};

/// Numbers become bool, int32 (or a wider type if they need it), float32 or complex64, unless `dtype` is given.
array asarray(const Operand& x, std::optional<Dtype> dtype = {});
/// Makes an array of `values` in row-major order. By default, its type is one that holds them all.
array from_values(const std::vector<Operand>& values, const Extents& shape, std::optional<Dtype> dtype = {});

/// Computes the arrays and keeps their elements.
void eval(const std::vector<array>& arrays);
template <class... More>
void eval(const array& first, const More&... more) {
  eval(std::vector<array>{first, more...});
}

/// "array([1, 2], dtype=int32)". Long axes are cut short.
std::string to_string(const array& x);
std::ostream& operator<<(std::ostream& stream, const array& x);

// The counts are of bytes that arrays and their evaluation hold. The peak is the highest such count since the reset.
std::size_t get_active_memory();
std::size_t get_peak_memory();
void reset_peak_memory();

// Large blocks of memory that arrays have left are kept for later ones, up to a limit in bytes.
std::size_t get_cache_memory();
/// Returns the limit that held before. With 0, nothing is kept.
std::size_t set_cache_limit(std::size_t bytes);
void clear_cache();

}  // namespace planish
#pragma GCC visibility pop
