// The class `array`: its construction, conversions, operators and indexing.
#include "python/operands.h"

namespace planish::python {
namespace {

using Binary = array (*)(const Operand&, const Operand&);

std::optional<std::int64_t> slice_bound(nb::handle bound) {
  if (bound.is_none()) return std::nullopt;
  // Python clamps what is out of range.
  const Py_ssize_t value = PyNumber_AsSsize_t(bound.ptr(), nullptr);
  if (PyErr_Occurred()) throw nb::python_error();
  return value;
}

Index to_index(nb::handle index) {
  if (index.is_none()) return NewAxis{};
  if (index.is(nb::ellipsis())) return Ellipsis{};
  if (nb::isinstance<nb::slice>(index))
    return Slice{slice_bound(index.attr("start")), slice_bound(index.attr("stop")),
                 slice_bound(index.attr("step")).value_or(1)};
  if (PyIndex_Check(index.ptr()) && !PyBool_Check(index.ptr()) && !nb::hasattr(index, "__len__"))
    return *slice_bound(index);
  if (!is_array_like(index.ptr())) refuse_type(index, "an index", "an int, a slice, None, ... or an array");
  const array positions = to_array(index);
  return positions.size() == 0 && !nb::hasattr(index, "dtype") ? astype(positions, int32) : positions;
}

std::vector<Index> to_indices(nb::handle indices) {
  if (!nb::isinstance<nb::tuple>(indices)) return {to_index(indices)};
  std::vector<Index> all;
  for (const nb::handle index : indices) all.push_back(to_index(index));
  return all;
}

Operand assigned(const ArrayLike& value, Dtype dtype) {
  return nb::hasattr(value, "__len__") ? to_array(value, dtype) : value.operand();
}

NumpyArray as_plain_numpy(const array& x) {
  return to_numpy(evaluated(x.dtype() == bfloat16 ? astype(x, float32) : x));
}

nb::object item(const array& x) {
  without_gil([x] { return x.item<bool>(); });  // Refuses an array of several elements.
  return as_plain_numpy(x).attr("item")();
}

std::int64_t length(const array& x) {
  if (x.ndim() == 0) throw nb::type_error("an array of rank 0 has no length");
  return x.shape(0);
}

void bind_arithmetic(nb::class_<array>& type, const std::string& name, Binary operation) {
  type.def(("__" + name + "__").c_str(), [=](const array& a, const ArrayLike& b) { return operation(a, b.operand()); },
           nb::is_operator());
  type.def(("__r" + name + "__").c_str(), [=](const array& a, const ArrayLike& b) { return operation(b.operand(), a); },
           nb::is_operator());
  type.def(("__i" + name + "__").c_str(),
           [=](array& a, const ArrayLike& b) -> array& { return a = operation(a, b.operand()); }, nb::is_operator(),
           nb::rv_policy::none);
}

void bind_operators(nb::class_<array>& type) {
  bind_arithmetic(type, "add", add);
  bind_arithmetic(type, "sub", subtract);
  bind_arithmetic(type, "mul", multiply);
  bind_arithmetic(type, "truediv", divide);
  bind_arithmetic(type, "floordiv", floor_divide);
  bind_arithmetic(type, "mod", remainder);
  bind_arithmetic(type, "pow", power);
  bind_arithmetic(type, "and", bitwise_and);
  bind_arithmetic(type, "or", bitwise_or);
  bind_arithmetic(type, "xor", bitwise_xor);
  bind_arithmetic(type, "lshift", left_shift);
  bind_arithmetic(type, "rshift", right_shift);
  bind_arithmetic(type, "matmul", [](const Operand& a, const Operand& b) { return matmul(asarray(a), asarray(b)); });
  const std::pair<const char*, Binary> comparisons[]{{"__lt__", less},    {"__le__", less_equal},
                                                     {"__gt__", greater}, {"__ge__", greater_equal},
                                                     {"__eq__", equal},   {"__ne__", not_equal}};
  for (const auto& [name, operation] : comparisons) {
    type.def(
        name, [operation](const array& a, const ArrayLike& b) { return operation(a, b.operand()); }, nb::is_operator());
  }
  const std::pair<const char*, array (*)(const array&)> unary[]{{"__neg__", negative},
                                                                {"__abs__", abs},
                                                                {"__invert__", bitwise_invert},
                                                                {"__pos__", [](const array& x) { return x; }}};
  for (const auto& [name, operation] : unary) type.def(name, operation);
  type.def(
      "__getitem__", [](const array& x, nb::handle indices) { return get_item(x, to_indices(indices)); },
      "indices"_a.none());
  type.def(
      "__setitem__",
      [](array& x, nb::handle indices, const ArrayLike& value) {
        x = set_item(x, to_indices(indices), assigned(value, x.dtype()));
      },
      "indices"_a.none(), "value"_a);
  type.def("__len__", length);
  type.def(
      "__iter__",
      [](nb::handle self) {
        const nb::object builtins = nb::module_::import_("builtins");
        return builtins.attr("map")(self.attr("__getitem__"), builtins.attr("range")(nb::len(self)));
      },
      nb::sig("def __iter__(self) -> collections.abc.Iterator[array]"));
}

/// What `x.at` and `x.at[indices]` are.
struct At {
  array x;
  std::optional<std::vector<Index>> indices;
};

void bind_at(nb::module_& package, nb::class_<array>& type) {
  nb::class_<At> at(package, "ArrayAt", "Updates a copy of an array. Each repetition of an index counts.");
  at.def(
      "__getitem__", [](const At& self, nb::handle indices) { return At{self.x, to_indices(indices)}; },
      "indices"_a.none());
  const std::pair<const char*, Update> updates[]{{"add", Update::add},           {"subtract", Update::subtract},
                                                 {"multiply", Update::multiply}, {"divide", Update::divide},
                                                 {"maximum", Update::maximum},   {"minimum", Update::minimum}};
  for (const auto& [name, update] : updates) {
    at.def(
        name,
        [update](const At& self, const ArrayLike& value) {
          if (!self.indices) throw Error("`at` needs indices, as in x.at[indices].add(value)");
          return update_at(self.x, *self.indices, update, assigned(value, self.x.dtype()));
        },
        "value"_a);
  }
  type.def_prop_ro("at", [](const array& x) { return At{x}; });
}

void bind_conversions(nb::class_<array>& type) {
  type.def("item", item, nb::sig("def item(self) -> typing.Any"));
  type.def(
      "tolist", [](const array& x) { return as_plain_numpy(x).attr("tolist")(); },
      nb::sig("def tolist(self) -> typing.Any"));
  type.def("__bool__", [](const array& x) { return nb::bool_(item(x)); });
  type.def("__int__", [](const array& x) { return nb::int_(item(x)); });
  type.def("__float__", [](const array& x) { return nb::float_(item(x)); });
  type.def(
      "__complex__", [](const array& x) { return nb::handle(reinterpret_cast<PyObject*>(&PyComplex_Type))(item(x)); },
      nb::sig("def __complex__(self) -> complex"));
  type.def("__index__", [](const array& x) {
    if (x.ndim() > 0 || x.dtype() >= float16) throw nb::type_error("only an integer array of rank 0 is an index");
    return nb::int_(item(x));
  });
  type.def("__repr__", [](const array& x) { return without_gil([x] { return to_string(x); }); });
  type.def("__format__", [](nb::handle self, const nb::str& format) {
    return nb::str(nb::len(format) == 0 ? nb::str(self) : self.attr("item")().attr("__format__")(format));
  });
  type.def(
      "__array__",
      [](const array& x, nb::handle dtype, nb::handle copy) {
        return nb::borrow<NumpyArray>(
            nb::module_::import_("numpy").attr("array")(to_numpy(evaluated(x)), "dtype"_a = dtype, "copy"_a = copy));
      },
      "dtype"_a = nb::none(), "copy"_a = nb::none());
  type.def("__dlpack__", [](const array& x, const nb::kwargs& options) { return to_dlpack(evaluated(x), options); });
  type.def("__dlpack_device__", [](const array& /*x*/) { return nb::make_tuple(static_cast<int>(PLANISH_CPU), 0); });
  type.def("__reduce__", [](nb::handle self) {
    const auto& x = nb::cast<const array&>(self);
    return nb::make_tuple(self.type(), nb::make_tuple(to_numpy(evaluated(x)), x.dtype()));
  });
}

}  // namespace

nb::class_<array> bind_array(nb::module_& package) {
  nb::class_<array> type(package, "array", "An array that is computed when its elements are first needed.",
                         nb::is_weak_referenceable());
  type.def(
      "__init__",
      [](array* self, const ArrayLike& value, const DtypeLike& dtype) {
        new (self) array(to_array(value, dtype.unless_none()));
      },
      "val"_a, "dtype"_a = nb::none());
  type.def_prop_ro("dtype", &array::dtype);
  type.def_prop_ro(
      "shape", [](const array& x) { return to_tuple(x.shape()); }, nb::sig("def shape(self) -> tuple[int, ...]"));
  type.def_prop_ro("ndim", &array::ndim);
  type.def_prop_ro("size", &array::size);
  type.def_prop_ro("nbytes", &array::nbytes);
  type.def_prop_ro("itemsize", [](const array& x) { return size_of(x.dtype()); });
  type.def_prop_ro("T", [](const array& x) { return transpose(x); });
  type.def_prop_ro("mT", [](const array& x) { return swapaxes(x, -1, -2); });
  type.def_prop_ro("real", real);
  type.def_prop_ro("imag", imag);
  // These two also take their sizes or axes spread out.
  const auto spread = [](const nb::args& given) -> nb::object {
    return given.size() == 1 ? nb::object(given[0]) : nb::object(given);
  };
  type.def("reshape",
           [=](const array& x, const nb::args& shape) { return reshape(x, nb::borrow<Sizes>(spread(shape)).get()); });
  type.def("transpose", [=](const array& x, const nb::args& axes) {
    return transpose(x, axes.empty() ? Axes() : nb::borrow<AxesLike>(spread(axes)).get());
  });
  bind_operators(type);
  bind_at(package, type);
  bind_conversions(type);
  return type;
}

}  // namespace planish::python
