// What the functions of the package planish accept.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "planish/ops.h"
#include "python/tensors.h"

namespace planish::python {

bool is_array_like(PyObject* object);
bool is_sizes(PyObject* object);
inline bool is_axes(PyObject* object) { return object == Py_None || is_sizes(object); }

/// Copies what is not a lazy array already.
array to_array(nb::handle value, std::optional<Dtype> dtype = {});
/// Python's own numbers stay numbers.
Operand to_operand(nb::handle value);

struct ArrayLike : nb::object {
  NB_OBJECT_DEFAULT(ArrayLike, object, "array | numpy.typing.ArrayLike", is_array_like)
  array get() const { return to_array(*this); }
  Operand operand() const { return to_operand(*this); }
};

struct Sizes : nb::object {
  NB_OBJECT_DEFAULT(Sizes, object, "int | collections.abc.Sequence[int]", is_sizes)
  Extents get() const;
};

struct AxesLike : nb::object {
  NB_OBJECT_DEFAULT(AxesLike, object, "int | collections.abc.Sequence[int]", is_axes)
  Axes get() const;
};

/// The elements, evaluated without the GIL.
inline NDArray evaluated(
    array x) {  // NOLINT(performance-unnecessary-value-param): another thread may assign to the original.
  return without_gil([&] { return x.ndarray(); });
}

// The parts of the package, each in the file of its name.
nb::class_<array> bind_array(nb::module_& package);
void bind_functions(nb::module_& package, nb::class_<array>& methods);
void bind_io(nb::module_& package);
void bind_language(nb::module_& package);
void bind_layers(nb::module_& package);
void bind_models(nb::module_& package);
void bind_numerics(nb::module_& package, nb::class_<array>& methods);
void bind_session(nb::module_& package);
void bind_te(nb::module_& package);
void bind_tosa(nb::module_& package);

}  // namespace planish::python
