#include <cstring>

#include "base/error.h"
#include "base/strided_copy.h"
#include "run/module/types.h"

namespace planish {
namespace {

Extents strides_of(const NDArray& array) {
  return array.strides.empty() ? row_major_strides(array.shape) : array.strides;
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
  copy_strided(shape, size_of(dtype), static_cast<const std::byte*>(source.data), strides_of(source),
               static_cast<std::byte*>(data), strides_of(*this));
}

void NDArray::expect(Dtype element, std::int64_t count) const {
  if (element != dtype) throw UserError("{} does not hold {}", describe(*this), name_of(element));
  if (count != size()) throw UserError("{} has {} elements, not {}", describe(*this), size(), count);
  if (!is_dense()) throw UserError("{} is not dense; use its copy()", describe(*this));
}

}  // namespace planish
