#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"

namespace planish {

/// Concrete sizes, outermost first.
using Extents = std::vector<std::int64_t>;

/// Both throw UserError for a negative extent or a result that overflows.
std::int64_t element_count(const Extents& shape);
std::size_t byte_size(ElementType dtype, const Extents& shape);

/// "f32[1,3,224,224]"
std::string describe(ElementType dtype, const Extents& shape);

/// A dense, row-major array in host byte order, aligned for its element type. Copies share their data.
class HostTensor {
 public:
  HostTensor() = default;
  /// Allocates, and leaves the elements uninitialised.
  HostTensor(ElementType dtype, Extents shape);
  /// Shares `data`, or copies it if it is misaligned.
  HostTensor(ElementType dtype, Extents shape, Buffer data);

  /// `T` is the C++ type that stores `dtype`.
  template <class T>
  static HostTensor of(ElementType dtype, Extents shape, const std::vector<T>& values) {
    Buffer data = Buffer::allocate(values.size() * sizeof(T));
    std::copy(values.begin(), values.end(), reinterpret_cast<T*>(data.mutable_data()));
    return {dtype, std::move(shape), std::move(data)};
  }

  ElementType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const { return element_count(shape_); }
  const Buffer& buffer() const { return data_; }
  std::byte* mutable_data() { return data_.mutable_data(); }
  HostTensor reshaped(Extents shape) const { return {dtype_, std::move(shape), data_}; }

  template <class T>
  std::span<const T> values() const {
    check_element_size(sizeof(T));
    return {reinterpret_cast<const T*>(data_.data()), data_.size() / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_values() {
    check_element_size(sizeof(T));
    return {reinterpret_cast<T*>(data_.mutable_data()), data_.size() / sizeof(T)};
  }

 private:
  void check_element_size(std::size_t size) const;

  ElementType dtype_ = ElementType::f32;
  Extents shape_{0};
  Buffer data_;
};

struct NamedTensor {
  std::string name;
  HostTensor tensor;
};

}  // namespace planish
