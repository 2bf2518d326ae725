// From numbers and memory to arrays, and back.
#include "api/array/node.h"
#include "base/convert.h"

namespace planish {

using namespace lazy;

namespace {

Dtype default_type(const Operand& x) {
  return std::visit(loop::Overloaded{
                        [](bool) { return bool_; },
                        [](std::int64_t number) { return std::in_range<std::int32_t>(number) ? int32 : int64; },
                        [](std::uint64_t) { return uint64; },
                        [](double) { return float32; },
                        [](std::complex<double>) { return complex64; },
                        [](const array& given) { return given.dtype(); },
                    },
                    x.value);
}

/// The type that `x` takes when it is combined with `other`.
Dtype type_beside(const Operand& x, const Operand& other) {
  const Dtype own = default_type(x);
  const auto* partner = std::get_if<array>(&other.value);
  if (std::holds_alternative<array>(x.value) || !partner) return own;
  const auto kind = [](Dtype dtype) { return (dtype > bool_) + (dtype >= float16) + (dtype == complex64); };
  return kind(own) <= kind(partner->dtype()) ? partner->dtype() : own;
}

template <class Integer>
void require_range(Integer number, Dtype dtype) {
  if (!is_integer(dtype)) return;
  const std::uint64_t highest = UINT64_MAX >> (64 - 8 * size_of(dtype) + is_signed_integer(dtype));
  const std::int64_t lowest = is_signed_integer(dtype) ? -1 - static_cast<std::int64_t>(highest) : 0;
  if (std::cmp_less(number, lowest) || std::cmp_greater(number, highest)) {
    throw UserError("{} does not fit {}, which holds {} to {}; use a wider type", number, name_of(dtype), lowest,
                    highest);
  }
}

void write_number(const Operand& x, Dtype dtype, std::byte* out) {
  const auto write = [&](ElementType from, const auto& number) {
    convert_elements(from, reinterpret_cast<const std::byte*>(&number), internal(dtype), out, 1);
  };
  std::visit(loop::Overloaded{
                 [&]<Element T>(T number) {
                   if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) require_range(number, dtype);
                   write(internal(dtype_of<T>()), number);
                 },
                 [&](std::complex<double> number) { write(ElementType::c128, number); },
                 [](const array&) { throw InternalError("an array is not a number"); },
             },
             x.value);
}

array copied(const NDArray& elements, Dtype dtype) {
  array result = from_memory(dtype, elements.shape, allocate(byte_size(internal(dtype), elements.shape)));
  if (dtype == elements.dtype) {
    result.node()->elements().copy_from(elements);
  } else {
    convert_elements(internal(elements.dtype), to_tensor(elements).buffer().data(), internal(dtype),
                     result.node()->data.get(), elements.size());
  }
  return result;
}

}  // namespace

array::array(const NDArray& elements, std::optional<Dtype> dtype)
    : array(copied(elements, dtype.value_or(elements.dtype == float64 ? float32 : elements.dtype))) {}

Dtype array::dtype() const { return node_->dtype; }
const Extents& array::shape() const { return node_->shape; }
std::int64_t array::shape(int axis) const { return shape()[checked_axis(axis, ndim())]; }
std::int64_t array::size() const { return element_count(shape()); }

NDArray array::ndarray() const {
  eval(*this);
  return {node_->data.get(), dtype(), shape(), {}, lend(node_->data)};
}

NDArray array::only_element(Dtype dtype) const {
  if (size() != 1)
    throw UserError("only an array of one element is a number, and this is {}; reduce it first, as with all or any",
                    describe(*this));
  NDArray element = NDArray::empty({}, dtype);
  convert_elements(internal(node_->dtype), static_cast<const std::byte*>(ndarray().data), internal(dtype),
                   static_cast<std::byte*>(element.data), 1);
  return element;
}

array asarray(const Operand& x, std::optional<Dtype> dtype) {
  const Dtype type = dtype.value_or(default_type(x));
  if (const auto* given = std::get_if<array>(&x.value)) return astype(*given, type);
  const auto word = std::make_shared<std::uint64_t>();
  const Memory memory(word, reinterpret_cast<std::byte*>(word.get()));
  write_number(x, type, memory.get());
  array result = from_memory(type, {}, memory);
  result.node()->is_literal = true;
  return result;
}

array from_values(const std::vector<Operand>& values, const Extents& shape, std::optional<Dtype> dtype) {
  if (element_count(shape) != std::ssize(values))
    throw UserError("the shape needs {} values, not {}", element_count(shape), values.size());
  Dtype common = values.empty() ? float32 : bool_;
  for (const Operand& value : values) common = promote_types(common, default_type(value));
  const bool has_only_integers =
      std::ranges::all_of(values, [](const Operand& value) { return default_type(value) < float16; });
  const Dtype type = dtype.value_or(common == float32 && has_only_integers && !values.empty() ? uint64 : common);
  if (std::ranges::any_of(values, [](const Operand& value) { return std::holds_alternative<array>(value.value); })) {
    std::vector<array> parts;
    parts.reserve(values.size());
    for (const Operand& value : values) parts.push_back(asarray(value, type));
    Extents whole = shape;
    whole.insert(whole.end(), parts[0].shape().begin(), parts[0].shape().end());
    return reshape(stack(parts), whole);
  }
  const Memory memory = allocate(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) write_number(values[i], type, memory.get() + i * size_of(type));
  return from_memory(type, shape, memory);
}

std::pair<array, array> lazy::promoted(const Operand& a, const Operand& b) {
  const Dtype dtype = promote_types(type_beside(a, b), type_beside(b, a));
  return {asarray(a, dtype), asarray(b, dtype)};
}

std::pair<array, array> lazy::promoted_inexact(const Operand& a, const Operand& b) {
  const Dtype dtype = inexact_type(promote_types(type_beside(a, b), type_beside(b, a)));
  return {asarray(a, dtype), asarray(b, dtype)};
}

}  // namespace planish
