#include "base/tensor.h"

#include <bit>

#include "base/error.h"
#include "base/text.h"

namespace planish {

std::int64_t element_count(const Extents& shape) {
  // Zeros are left out of the checked product, so that the strides of an empty tensor cannot overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw UserError("the shape [{}] has a negative extent", join(shape, ","));
    empty |= extent == 0;
    if (extent > 0 && __builtin_mul_overflow(count, extent, &count)) {
      throw UserError("the shape [{}] has more than 2^63 elements", join(shape, ","));
    }
  }
  return empty ? 0 : count;
}

std::size_t byte_size(ElementType dtype, const Extents& shape) {
  const ElementTypeInfo& type = info(dtype);
  const std::int64_t count = element_count(shape);
  if ((shape.empty() ? 1 : shape.back()) % type.block_length != 0) {
    throw UserError("the rows of {} must be a multiple of {} long", describe(dtype, shape), type.block_length);
  }
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(count / type.block_length, type.block_bytes, &bytes)) {
    throw UserError("{} has more than 2^63 bytes", describe(dtype, shape));
  }
  return static_cast<std::size_t>(bytes);
}

std::string describe(ElementType dtype, const Extents& shape) {
  return fmt::format("{}[{}]", name_of(dtype), join(shape, ","));
}

HostTensor::HostTensor(ElementType dtype, Extents shape)
    : dtype_(dtype), shape_(std::move(shape)), data_(Buffer::allocate(byte_size(dtype_, shape_))) {}

HostTensor::HostTensor(ElementType dtype, Extents shape, Buffer data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {
  PLANISH_CHECK(data_.size() == byte_size(dtype_, shape_));
  const ElementTypeInfo& type = info(dtype_);
  const std::size_t alignment = type.kind == ElementKind::quantized ? 1 : std::min(type.block_bytes, 8);
  if (std::bit_cast<std::uintptr_t>(data_.data()) % alignment != 0) data_ = Buffer::copy_of(data_.bytes());
}

void HostTensor::check_element_size(std::size_t size) const {
  PLANISH_CHECK(size == static_cast<std::size_t>(size_of(dtype_)));
}

}  // namespace planish
