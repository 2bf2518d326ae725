#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "run/module/types.h"

namespace planish {
namespace {

Extents byte_strides(const NDArray& array) {
  Extents strides = array.strides;
  if (strides.empty()) {
    strides.assign(array.shape.size(), 1);
    for (std::size_t axis = strides.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * array.shape[axis];
  }
  for (std::int64_t& stride : strides) stride *= size_of(array.dtype);
  return strides;
}

/// Copies from `axis` inwards. The strides are in bytes.
template <std::size_t kBytes>
void copy_strided(const Extents& shape, std::size_t axis, const std::byte* from, const Extents& from_strides,
                  std::byte* to, const Extents& to_strides) {
  const bool is_last = axis + 1 == shape.size();
  for (std::int64_t i = 0; i < shape[axis]; ++i) {
    if (is_last) {
      std::memcpy(to + i * to_strides[axis], from + i * from_strides[axis], kBytes);
    } else {
      copy_strided<kBytes>(shape, axis + 1, from + i * from_strides[axis], from_strides, to + i * to_strides[axis],
                           to_strides);
    }
  }
}

}  // namespace

NDArray NDArray::empty(Extents shape, Dtype dtype) {
  const auto memory = std::make_shared<Buffer>(Buffer::allocate(byte_size(internal(dtype), shape)));
  return {memory->mutable_data(), dtype, std::move(shape), {}, memory};
}

std::int64_t NDArray::size() const { return element_count(shape); }

std::size_t NDArray::nbytes() const { return byte_size(internal(dtype), shape); }

bool NDArray::is_dense() const {
  if (!strides.empty() && strides.size() != shape.size()) {
    throw UserError("{} needs {} strides, not {}", describe(*this), shape.size(), strides.size());
  }
  if (size() == 0) return true;
  if (!data) throw UserError("{} has no data", describe(*this));
  std::int64_t dense_stride = 1;
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != dense_stride) return false;
    dense_stride *= shape[axis];
  }
  return reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0;
}

NDArray NDArray::copy() const {
  NDArray dense = empty(shape, dtype);
  dense.copy_from(*this);
  return dense;
}

void NDArray::copy_from(const NDArray& source) const {
  if (source.dtype != dtype || source.shape != shape)
    throw UserError("cannot copy {} to {}", describe(source), describe(*this));
  if (size() == 0) return;
  const bool source_is_dense = source.is_dense();
  if ((is_dense() && source_is_dense) || shape.empty()) {
    std::memcpy(data, source.data, nbytes());
    return;
  }
  constexpr std::array kCopies{copy_strided<1>, copy_strided<2>, copy_strided<4>, copy_strided<8>};
  const auto copy = kCopies.at(std::countr_zero(static_cast<unsigned>(size_of(dtype))));
  copy(shape, 0, static_cast<const std::byte*>(source.data), byte_strides(source), static_cast<std::byte*>(data),
       byte_strides(*this));
}

void NDArray::expect(Dtype element, std::int64_t count) const {
  if (element != dtype) throw UserError("{} does not hold {}", describe(*this), name_of(element));
  if (count != size()) throw UserError("{} has {} elements, not {}", describe(*this), size(), count);
  if (!is_dense()) throw UserError("{} is not dense; use its copy()", describe(*this));
}

}  // namespace planish
