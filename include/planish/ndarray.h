#pragma once

#include <memory>
#include <span>
#include <vector>

#include "planish/dtype.h"

#pragma GCC visibility push(default)
namespace planish {

/// Sizes, outermost first.
using Extents = std::vector<std::int64_t>;

/// Elements in memory: what compiled code reads and writes. Copies share them.
struct NDArray {
  void* data = nullptr;
  Dtype dtype = float32;
  Extents shape = {};
  Extents strides = {};                    ///< In elements. Empty means dense and row-major.
  std::shared_ptr<const void> owner = {};  ///< Keeps `data` alive. Without one, that is up to the caller.

  /// New memory, uninitialised.
  static NDArray empty(Extents shape, Dtype dtype = float32);

  /// Wraps the caller's memory without copying it. Throws Error unless `values` has as many elements as `shape`.
  template <class Container>
  static NDArray view(const Container& values, Extents shape) {
    using T = std::remove_cvref_t<decltype(*std::data(values))>;
    NDArray viewed{const_cast<T*>(std::data(values)), dtype_of<T>(), std::move(shape)};
    viewed.expect(viewed.dtype, static_cast<std::int64_t>(std::size(values)));
    return viewed;
  }

  std::int64_t size() const;
  std::size_t nbytes() const;
  /// Whether the elements are row-major, without gaps, and aligned for their type.
  bool is_dense() const;
  /// A dense copy.
  NDArray copy() const;
  /// `source` must have the same type and shape, and must not overlap this array.
  void copy_from(const NDArray& source) const;

  /// Throws Error unless the array is dense and holds `T`.
  template <Element T>
  std::span<T> values() const {
    expect(dtype_of<T>(), size());
    return {static_cast<T*>(data), static_cast<std::size_t>(size())};
  }

 private:
  void expect(Dtype element, std::int64_t count) const;
};

}  // namespace planish
#pragma GCC visibility pop
