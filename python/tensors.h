// Python's arrays, types and files as ours, and back. Both packages use these.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "planish/module.h"

namespace planish::python {

namespace nb = nanobind;
using namespace nb::literals;

inline bool is_anything(PyObject* /*object*/) { return true; }

// These give an argument its type in the stubs. Converting it later, not in a caster, lets errors say what is wrong.

struct TensorLike : nb::object {
  NB_OBJECT_DEFAULT(TensorLike, object, "numpy.typing.ArrayLike", is_anything)
};

struct DtypeLike : nb::object {
  NB_OBJECT_DEFAULT(DtypeLike, object, "planish_runtime.Dtype | numpy.typing.DTypeLike", is_anything)
  operator Dtype() const;
  std::optional<Dtype> unless_none() const { return is_none() ? std::nullopt : std::optional<Dtype>(operator Dtype()); }
};

struct FileLike : nb::object {
  NB_OBJECT_DEFAULT(FileLike, object, "str | os.PathLike[str] | bytes | bytearray | memoryview | typing.IO[bytes]",
                    is_anything)
  bool is_path() const { return nb::isinstance<nb::str>(*this) || nb::hasattr(*this, "__fspath__"); }
  std::filesystem::path path() const;
  /// Reads an open file. Contents are valid as long as this object.
  File file();
};

/// Shares the memory of a NumPy, PyTorch or DLPack array. `role` is for messages.
NDArray import_tensor(nb::handle tensor, std::string_view role, bool to_write = false);

struct WeightsLike : nb::object {
  NB_OBJECT_DEFAULT(WeightsLike, object,
                    "str | os.PathLike[str] | collections.abc.Mapping[str, numpy.typing.ArrayLike]", is_anything)
};
struct ParamsLike : nb::object {
  NB_OBJECT_DEFAULT(ParamsLike, object,
                    "str | os.PathLike[str] | bytes | bytearray | memoryview | typing.IO[bytes] | "
                    "collections.abc.Mapping[str, numpy.typing.ArrayLike]",
                    is_anything)
};
inline bool is_mapping(nb::handle object) { return nb::hasattr(object, "keys"); }
/// Shares the memory of each array in a mapping.
WeightMap import_weights(nb::handle mapping);

struct NumpyArray : nb::object {
  NB_OBJECT_DEFAULT(NumpyArray, object, "numpy.typing.NDArray[typing.Any]", is_anything)
};
/// These two share the memory.
NumpyArray to_numpy(const NDArray& array);
nb::object to_dlpack(const NDArray& source, const nb::kwargs& options);
/// Removes `copy` from the keywords of `__dlpack__`, and says whether it asks for one.
bool take_copy_option(const nb::kwargs& options);
nb::object numpy_dtype(Dtype dtype);

inline nb::dict as_dict(nb::handle mapping) {
  return nb::borrow<nb::dict>(PyDict_CheckExact(mapping.ptr()) ? nb::borrow(mapping) : nb::dict().type()(mapping));
}
/// A keyword that takes one string, or a list of them.
using OneOrMore = std::variant<std::string, std::vector<std::string>>;
inline std::vector<std::string> as_list(const OneOrMore& given) {
  return given.index() == 0 ? std::vector{std::get<0>(given)} : std::get<1>(given);
}

inline std::string text_of(nb::handle object) { return nb::str(object).c_str(); }
[[noreturn]] void refuse_type(nb::handle given, std::string_view role, std::string_view expected);

/// Makes the C++ exception `Thrown` arrive as a new class of `module`.
template <class Thrown>
nb::object add_exception(nb::module_& module, const char* name, const nb::tuple& bases) {
  nb::object type =
      nb::steal(PyErr_NewException((text_of(module.attr("__name__")) + "." + name).c_str(), bases.ptr(), nullptr));
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* raised) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          const std::string message = error.what();
          PyErr_SetObject(
              static_cast<PyObject*>(raised),
              nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace")).ptr());
        }
      },
      type.inc_ref().ptr());
  return type;
}

template <class Call>
auto without_gil(const Call& call) {
  const nb::gil_scoped_release released;
  return call();
}

template <class Items>
nb::tuple to_tuple(const Items& items) {
  nb::list list;
  for (const auto& item : items) list.append(item);
  return nb::tuple(list);
}

}  // namespace planish::python
