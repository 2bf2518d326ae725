#include "python/tensors.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

namespace planish::python {
namespace {

constexpr std::array<std::uint8_t, 14> kDlpackCodes{
    PLANISH_BOOL, PLANISH_INT,  PLANISH_INT,   PLANISH_INT,    PLANISH_INT,   PLANISH_UINT,  PLANISH_UINT,
    PLANISH_UINT, PLANISH_UINT, PLANISH_FLOAT, PLANISH_BFLOAT, PLANISH_FLOAT, PLANISH_FLOAT, PLANISH_COMPLEX};

constexpr std::array<int, 14> kNumpyCodes{NPY_BOOL,   NPY_INT8,   NPY_INT16,  NPY_INT32,  NPY_INT64,
                                          NPY_UINT8,  NPY_UINT16, NPY_UINT32, NPY_UINT64, NPY_HALF,
                                          NPY_NOTYPE, NPY_FLOAT,  NPY_DOUBLE, NPY_CFLOAT};

void require_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::dlpack::dtype dlpack_type(Dtype dtype) {
  return {kDlpackCodes.at(static_cast<std::size_t>(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<Dtype> from_dlpack(nb::dlpack::dtype type) {
  for (std::size_t i = 0; i < kDlpackCodes.size(); ++i) {
    if (kDlpackCodes[i] == type.code && dlpack_type(static_cast<Dtype>(i)) == type) return static_cast<Dtype>(i);
  }
  return std::nullopt;
}

std::optional<Dtype> element_type(const Py_buffer& view) {
  std::string_view format = view.format ? view.format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto is_one_of = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  const int code = is_one_of("efd")     ? PLANISH_FLOAT
                   : is_one_of("bhilq") ? PLANISH_INT
                   : is_one_of("BHILQ") ? PLANISH_UINT
                   : format == "?"      ? PLANISH_BOOL
                   : format == "Zf"     ? PLANISH_COMPLEX
                                        : -1;
  return code < 0 ? std::nullopt
                  : from_dlpack({static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * view.itemsize), 1});
}

struct HeldBuffer {
  HeldBuffer() = default;
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  ~HeldBuffer() {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(&view);
    PyGILState_Release(state);
  }

  Py_buffer view{};
};

[[noreturn]] void refuse(std::string_view role, const std::string& problem) {
  throw Error(std::string(role) + " " + problem);
}

/// The usual case. It and `to_numpy` use NumPy's C interface, as the general protocols would double the cost of a call.
std::optional<NDArray> dense_numpy(nb::handle tensor, bool to_write) {
  require_numpy();
  if (!PyArray_CheckExact(tensor.ptr())) return std::nullopt;
  auto* source = reinterpret_cast<PyArrayObject*>(tensor.ptr());
  const auto code = std::ranges::find(kNumpyCodes, PyArray_TYPE(source));
  if (code == kNumpyCodes.end() || !(to_write ? PyArray_ISCARRAY(source) : PyArray_ISCARRAY_RO(source)))
    return std::nullopt;
  const auto release = [](PyObject* held) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(held);
    PyGILState_Release(state);
  };
  return NDArray{PyArray_DATA(source),
                 static_cast<Dtype>(code - kNumpyCodes.begin()),
                 {PyArray_DIMS(source), PyArray_DIMS(source) + PyArray_NDIM(source)},
                 {},
                 {tensor.inc_ref().ptr(), release}};
}

std::optional<NDArray> through_buffer(nb::handle tensor, bool to_write) {
  const auto held = std::make_shared<HeldBuffer>();
  Py_buffer& view = held->view;
  if (PyObject_GetBuffer(tensor.ptr(), &view, to_write ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<Dtype> dtype = element_type(view);
  if (!dtype) return std::nullopt;
  NDArray array{view.buf, *dtype, {view.shape, view.shape + view.ndim}, {}, held};
  if (PyBuffer_IsContiguous(&view, 'C')) return array;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.strides[axis] % view.itemsize != 0) return std::nullopt;
    array.strides.push_back(view.strides[axis] / view.itemsize);
  }
  return array;
}

/// What the buffer protocol cannot give: bfloat16, the other byte order, or a field of a record.
NDArray through_numpy(nb::handle tensor, std::string_view role, bool to_write) {
  const std::string name = text_of(tensor.attr("dtype").attr("name"));
  Dtype dtype{};
  try {
    dtype = dtype_named(name);
  } catch (const Error& error) {
    refuse(role, std::string("cannot be used: ") + error.what());
  }
  const nb::object numpy = nb::module_::import_("numpy");
  const nb::object plain =
      dtype == bfloat16 || to_write ? numpy.attr("asarray")(tensor) : numpy.attr("array")(tensor, name);
  std::optional<NDArray> array = through_buffer(dtype == bfloat16 ? plain.attr("view")("uint16") : plain, to_write);
  if (!array) refuse(role, "must be writable, in this machine's byte order");
  array->dtype = dtype;
  return *array;
}

void require_cpu(int device_type, std::string_view role) {
  constexpr int kPinnedByCuda = 3;
  if (device_type == PLANISH_CPU || device_type == kPinnedByCuda) return;
  refuse(role, "is on another device (DLPack type " + std::to_string(device_type) + "); copy it to the CPU");
}

template <class... Access>
NDArray through_dlpack(nb::handle tensor, std::string_view role) {
  const auto held = std::make_shared<nb::ndarray<Access...>>();
  if (!nb::try_cast(tensor, *held, false))
    refuse_type(tensor, role,
                sizeof...(Access) ? "a dense NumPy, PyTorch or DLPack array" : "an array that can be written to");
  require_cpu(held->device_type(), role);
  const std::optional<Dtype> dtype = from_dlpack(held->dtype());
  if (!dtype) refuse(role, "has an element type that is not supported; cast it to float32");
  return {const_cast<void*>(static_cast<const void*>(held->data())),
          *dtype,
          {held->shape_ptr(), held->shape_ptr() + held->ndim()},
          {held->stride_ptr(), held->stride_ptr() + held->ndim()},
          held};
}

nb::capsule owner_of(const NDArray& array) {
  if (array.shape.size() > NPY_MAXDIMS) throw Error("Python's arrays have at most 64 axes; reshape this one first");
  using Owner = std::shared_ptr<const void>;
  return {new Owner(array.owner), [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

}  // namespace

DtypeLike::operator Dtype() const {
  if (Dtype dtype{}; nb::try_cast(*this, dtype, false)) return dtype;
  if (is_none()) return float32;
  return dtype_named(text_of(nb::isinstance<nb::str>(*this)
                                 ? nb::borrow(*this)
                                 : nb::module_::import_("numpy").attr("dtype")(*this).attr("name")));
}

std::filesystem::path FileLike::path() const {
  std::filesystem::path result;
  if (!is_path() || !nb::try_cast(*this, result)) refuse_type(*this, "the file", "a path");
  return result;
}

File FileLike::file() {
  if (is_path()) return path();
  const nb::object contents = nb::hasattr(*this, "read") ? attr("read")() : nb::borrow(*this);
  if (!PyObject_CheckBuffer(contents.ptr()))
    refuse_type(*this, "the file", "a path, bytes, or a file opened with 'rb'");
  const nb::bytes bytes(contents);
  *this = nb::borrow<FileLike>(bytes);
  return std::span(static_cast<const std::byte*>(bytes.data()), bytes.size());
}

void refuse_type(nb::handle given, std::string_view role, std::string_view expected) {
  throw nb::type_error(
      (std::string(role) + ": expected " + std::string(expected) + ", got " + nb::inst_name(given).c_str()).c_str());
}

NDArray import_tensor(nb::handle tensor, std::string_view role, bool to_write) {
  if (std::optional<NDArray> array = dense_numpy(tensor, to_write)) return std::move(*array);
  if (PyObject_CheckBuffer(tensor.ptr())) {
    if (std::optional<NDArray> array = through_buffer(tensor, to_write)) return std::move(*array);
    if (nb::hasattr(tensor, "__array_interface__")) return through_numpy(tensor, role, to_write);
  }
  nb::object source = nb::borrow(tensor);
  // PyTorch keeps some state beside the elements, and will not export them until it is settled.
  if (nb::hasattr(source, "resolve_neg")) source = source.attr("detach")().attr("resolve_neg")().attr("resolve_conj")();
  if (nb::hasattr(source, "__dlpack_device__")) require_cpu(nb::cast<int>(source.attr("__dlpack_device__")()[0]), role);
  return to_write ? through_dlpack<>(source, role) : through_dlpack<nb::ro>(source, role);
}

WeightMap import_weights(nb::handle mapping) {
  WeightMap weights;
  for (const auto& [name, value] : as_dict(mapping)) {
    if (!nb::isinstance<nb::str>(name)) refuse_type(name, "the name of a weight", "str");
    weights.emplace(text_of(name), import_tensor(value, "weight '" + text_of(name) + "'"));
  }
  return weights;
}

NumpyArray to_numpy(const NDArray& array) {
  require_numpy();
  nb::capsule owner = owner_of(array);
  PyArray_Descr* type = array.dtype == bfloat16
                            ? reinterpret_cast<PyArray_Descr*>(numpy_dtype(bfloat16).release().ptr())
                            : PyArray_DescrFromType(kNumpyCodes.at(static_cast<std::size_t>(array.dtype)));
  auto result = nb::steal<NumpyArray>(PyArray_NewFromDescr(&PyArray_Type, type, static_cast<int>(array.shape.size()),
                                                           array.shape.data(), nullptr, array.data, NPY_ARRAY_WRITEABLE,
                                                           nullptr));
  if (!result.is_valid() ||
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(result.ptr()), owner.release().ptr()) < 0)
    throw nb::python_error();
  return result;
}

bool take_copy_option(const nb::kwargs& options) {
  return nb::cast<bool>(nb::bool_(options.attr("pop")("copy", false)));
}

nb::object to_dlpack(const NDArray& source, const nb::kwargs& options) {
  const NDArray array = take_copy_option(options) ? source.copy() : source;
  nb::ndarray<nb::array_api> exported(array.data, array.shape.size(),
                                      reinterpret_cast<const std::size_t*>(array.shape.data()), owner_of(array),
                                      nullptr, dlpack_type(array.dtype), PLANISH_CPU);
  return exported.cast().attr("__dlpack__")(**options);
}

nb::object numpy_dtype(Dtype dtype) {
  // Importing it teaches NumPy the name.
  if (dtype == bfloat16) nb::module_::import_("ml_dtypes");
  return nb::module_::import_("numpy").attr("dtype")(std::string(name_of(dtype)).c_str());
}

}  // namespace planish::python
