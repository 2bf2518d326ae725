#include "python/devices.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

namespace planish::python {
namespace {

/// DLPack's number for CUDA's legacy default stream. All of our streams wait for that one.
constexpr int kLegacyStream = 1;

DeviceArray duplicate(const DeviceArray& array) {
  DeviceArray copy = DeviceArray::empty(array.device_name(), array.shape, array.dtype);
  copy.copy_from(array);
  return copy;
}

nb::object export_dlpack(const DeviceArray& source, const nb::kwargs& options) {
  const DeviceArray array = take_copy_option(options) ? without_gil([&] { return duplicate(source); }) : source;
  const planish_tensor tensor = array.tensor();
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(array.owner), [](void* held) noexcept { delete static_cast<Owner*>(held); });
  nb::ndarray<nb::array_api> exported(
      tensor.data, array.shape.size(), reinterpret_cast<const std::size_t*>(tensor.shape), owner, nullptr,
      std::bit_cast<nb::dlpack::dtype>(tensor.dtype), tensor.device.type, tensor.device.id, 'C', tensor.byte_offset);
  // The elements are ready already, so the consumer's stream need not wait. It may still be at work on them when the
  // consumer lets go, though, and a model's next run waits only for the legacy stream.
  const nb::object stream = options.attr("pop")("stream", nb::none());
  if (array.device.type != PLANISH_CUDA || !(stream.is_none() || stream.equal(nb::int_(kLegacyStream))))
    array.forbid_reuse();
  return exported.cast().attr("__dlpack__")(**options);
}

/// Asks for a CUDA array's capsule with our stream, so that the producer orders its work before ours. Without a stream,
/// PyTorch orders nothing.
nb::object capsule_for_our_stream(nb::handle tensor) {
  const nb::object method = tensor.attr("__dlpack__");
  try {
    return method("stream"_a = kLegacyStream, "max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  // The producer is older than DLPack 1.0.
  return method("stream"_a = kLegacyStream);
}

int device_type_of(nb::handle tensor) { return nb::cast<int>(tensor.attr("__dlpack_device__")()[0]); }

DeviceArray to_device(const TensorLike& source, const std::string& device) {
  if (!is_on_device(source)) {
    const NDArray host = import_tensor(source, "the array");
    return without_gil([&] { return DeviceArray::from_host(host, device); });
  }
  const DeviceArray given = import_device_array(source, "the array");
  return without_gil([&] {
    DeviceArray copy = DeviceArray::empty(device, given.shape, given.dtype);
    copy.device_name() == given.device_name() ? copy.copy_from(given) : copy.copy_from(given.to_host());
    return copy;
  });
}

void copy_into(const DeviceArray& self, const TensorLike& source) {
  const auto copy = [&](const auto& from) { without_gil([&] { self.copy_from(from); }); };
  is_on_device(source) ? copy(import_device_array(source, "the source")) : copy(import_tensor(source, "the source"));
}

}  // namespace

bool is_on_device(nb::handle tensor) {
  // The usual case, which must cost nothing.
  if (PyObject_CheckBuffer(tensor.ptr())) return false;
  if (nb::isinstance<DeviceArray>(tensor)) return true;
  if (!nb::hasattr(tensor, "__dlpack_device__")) return false;
  const int type = device_type_of(tensor);
  return type == PLANISH_CUDA || type == PLANISH_OPENCL || type == PLANISH_METAL;
}

DeviceArray import_device_array(nb::handle tensor, std::string_view role) {
  if (nb::isinstance<DeviceArray>(tensor)) return nb::cast<DeviceArray>(tensor);
  if (!is_on_device(tensor))
    throw Error(std::string(role) + " is in host memory, where a device array is needed; copy it with to_device");
  const auto held = std::make_shared<nb::ndarray<nb::ro>>();
  nb::object source = nb::hasattr(tensor, "detach") ? tensor.attr("detach")() : nb::borrow(tensor);
  if (nb::hasattr(source, "__dlpack__") && device_type_of(source) == PLANISH_CUDA)
    source = capsule_for_our_stream(source);
  if (!nb::try_cast(source, *held, false)) refuse_type(tensor, role, "an array that DLPack can export");
  const planish_tensor described{held->data_handle(),
                                 {held->device_type(), held->device_id()},
                                 static_cast<std::int32_t>(held->ndim()),
                                 std::bit_cast<planish_dtype>(held->dtype()),
                                 held->shape_ptr(),
                                 held->stride_ptr(),
                                 held->byte_offset()};
  try {
    return DeviceArray::view(described, held);
  } catch (const Error& error) {
    throw Error(std::string(role) + ": " + error.what());
  }
}

void bind_devices(nb::module_& package) {
  nb::class_<DeviceInfo>(package, "DeviceInfo")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("model", &DeviceInfo::model)
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def("__repr__", [](const DeviceInfo& info) { return info.name + ": " + info.model; });
  package.def("devices", devices, "The GPUs that this machine's drivers offer. OpenCL's may be CPUs.");

  nb::class_<DeviceArray>(package, "DeviceArray", "Dense elements in a GPU's memory.")
      .def_static(
          "empty",
          [](const Extents& shape, const DtypeLike& dtype, std::string_view device) {
            return DeviceArray::empty(device, shape, dtype);
          },
          "shape"_a, "dtype"_a = nb::none(), nb::kw_only(), "device"_a)
      .def_static(
          "from_dlpack", [](nb::handle source) { return import_device_array(source, "the array"); }, "source"_a,
          "Shares the memory of another library's array.")
      .def_prop_ro(
          "shape", [](const DeviceArray& self) { return to_tuple(self.shape); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_ro("dtype", &DeviceArray::dtype)
      .def_prop_ro("device", &DeviceArray::device_name)
      .def_prop_ro("nbytes", &DeviceArray::nbytes)
      .def(
          "numpy", [](const DeviceArray& self) { return to_numpy(without_gil([&] { return self.to_host(); })); },
          "A copy on the host.")
      .def("copy_from", copy_into, "source"_a)
      .def("__dlpack__", export_dlpack)
      .def("__dlpack_device__", [](const DeviceArray& self) { return std::pair(self.device.type, self.device.id); })
      .def("__array__",
           [](const DeviceArray& self, const nb::args&, const nb::kwargs&) {
             throw nb::type_error(
                 ("the array is on " + self.device_name() + "; copy it to the host with numpy()").c_str());
           })
      .def("__repr__", [](const DeviceArray& self) {
        return "DeviceArray(" + text_of(to_tuple(self.shape)) + ", " + std::string(name_of(self.dtype)) + ", " +
               self.device_name() + ")";
      });
  package.def("to_device", to_device, "array"_a, "device"_a, "A copy on a device: 'cuda', 'opencl:1'.");
}

}  // namespace planish::python
