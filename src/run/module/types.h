// Conversions between the public types and the internal ones.
#pragma once

#include "base/tensor.h"
#include "planish/device.h"

namespace planish {

static_assert(static_cast<int>(ElementType::c64) == static_cast<int>(complex64));

inline ElementType internal(Dtype dtype) { return static_cast<ElementType>(dtype); }
inline bool has_public_type(ElementType dtype) { return dtype <= ElementType::c64; }
inline Dtype to_public(ElementType dtype) { return static_cast<Dtype>(dtype); }

inline bool is_float(Dtype dtype) { return is_float(internal(dtype)); }
inline bool is_half(Dtype dtype) { return is_half(internal(dtype)); }
inline bool is_integer(Dtype dtype) { return is_integer(internal(dtype)); }
inline bool is_signed_integer(Dtype dtype) { return is_signed_integer(internal(dtype)); }

inline std::string describe(const NDArray& array) { return describe(internal(array.dtype), array.shape); }
inline std::string describe(const DeviceArray& array) { return describe(internal(array.dtype), array.shape); }

/// Shares the elements if they are dense.
inline HostTensor to_tensor(const NDArray& array) {
  const NDArray dense = array.is_dense() ? array : array.copy();
  return {internal(dense.dtype), dense.shape,
          Buffer({static_cast<const std::byte*>(dense.data), dense.nbytes()}, dense.owner)};
}

/// Shares the elements. The tensor's type must be a public one.
inline NDArray to_ndarray(const HostTensor& tensor) {
  const auto owner = std::make_shared<Buffer>(tensor.buffer());
  return {const_cast<std::byte*>(owner->data()), to_public(tensor.dtype()), tensor.shape(), {}, owner};
}

}  // namespace planish
