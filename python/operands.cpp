#include "python/operands.h"

namespace planish::python {
namespace {

bool is_list(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value) || PyRange_Check(value.ptr());
}

std::optional<Operand> to_number(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyComplex_Check(object)) return std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  if (!PyLong_Check(object)) return std::nullopt;
  if (std::int64_t number = 0; nb::try_cast(value, number)) return number;
  if (std::uint64_t number = 0; nb::try_cast(value, number)) return number;
  throw Error(text_of(value) + " does not fit in 64 bits; write it as a float");
}

void flatten_list(nb::handle value, const Extents& shape, std::size_t axis, std::optional<Dtype> dtype,
                  std::vector<Operand>& values) {
  if (is_list(value) != (axis < shape.size()) ||
      (axis < shape.size() && std::cmp_not_equal(nb::len(value), shape[axis]))) {
    throw Error("the lists at depth " + std::to_string(axis) + " differ in length; an array must be rectangular");
  }
  if (axis == shape.size()) {
    const std::optional<Operand> number = to_number(value);
    values.push_back(number ? *number : to_array(value, dtype));
    return;
  }
  for (const nb::handle item : value) flatten_list(item, shape, axis + 1, dtype, values);
}

array from_list(nb::handle list, std::optional<Dtype> dtype) {
  constexpr std::size_t kDeepest = 64;
  Extents shape;
  for (nb::object first = nb::borrow(list); is_list(first); first = first[0]) {
    shape.push_back(static_cast<std::int64_t>(nb::len(first)));
    if (shape.size() > kDeepest) throw Error("the lists are nested more than 64 deep");
    if (shape.back() == 0) break;
  }
  std::vector<Operand> values;
  flatten_list(list, shape, 0, dtype, values);
  return from_values(values, shape, dtype);
}

bool is_numpy_scalar(nb::handle value) {
  return nb::hasattr(value, "__array_interface__") && !nb::hasattr(value, "__len__");
}

template <class T>
std::vector<T> integers(nb::handle given) {
  std::vector<T> all;
  if (T one{}; !PySequence_Check(given.ptr()) && nb::try_cast(given, one)) return {one};
  if (!nb::try_cast(given, all)) refuse_type(given, "sizes or axes", "an int or a sequence of them");
  return all;
}

}  // namespace

bool is_array_like(PyObject* object) {
  const nb::handle value(object);
  return nb::isinstance<array>(value) || PyNumber_Check(object) || is_list(value) || PyObject_CheckBuffer(object) ||
         nb::hasattr(value, "__dlpack__");
}

bool is_sizes(PyObject* object) { return PyIndex_Check(object) || PySequence_Check(object); }

array to_array(nb::handle value, std::optional<Dtype> dtype) {
  if (nb::isinstance<array>(value)) return asarray(nb::cast<const array&>(value), dtype);
  if (const std::optional<Operand> number = to_number(value)) return asarray(*number, dtype);
  if (is_list(value)) return from_list(value, dtype);
  if (nb::hasattr(value, "__array_interface__") && text_of(value.attr("dtype")) == "complex128")
    return to_array(value.attr("astype")("complex64"), dtype);
  return array(import_tensor(value, "the array"), dtype);
}

Operand to_operand(nb::handle value) {
  if (nb::isinstance<array>(value)) return nb::cast<const array&>(value);
  const std::optional<Operand> number = to_number(value);
  if (number) return *number;
  return is_numpy_scalar(value) ? to_number(value.attr("item")()).value_or(to_array(value)) : to_array(value);
}

Extents Sizes::get() const { return integers<std::int64_t>(*this); }
Axes AxesLike::get() const { return is_none() ? Axes() : Axes(integers<int>(*this)); }

}  // namespace planish::python
