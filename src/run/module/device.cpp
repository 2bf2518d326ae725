#include "planish/device.h"

#include "base/error.h"
#include "run/abi_types.h"
#include "run/module/queues.h"
#include "run/module/types.h"
#include "target/gpus.h"

namespace planish {
namespace {

planish_place place_of(const DeviceArray& array) { return {array.data, static_cast<std::int64_t>(array.byte_offset)}; }

/// Checks that the array's memory is really on its device and large enough, since a caller can set any member.
void check_memory(const DeviceArray& array) {
  const char* problem = "has no data";
  const std::size_t bytes = array.nbytes();
  with_queue(array.device, [&](planish_queue& queue) {
    if (array.data) problem = queue.driver->inspect(&queue, place_of(array), bytes);
    return PLANISH_OK;
  });
  if (problem) throw UserError("{} on {} {}", describe(array), array.device_name(), problem);
}

template <class Source>
void check_same_type(const Source& source, const DeviceArray& to) {
  if (source.dtype != to.dtype || source.shape != to.shape)
    throw UserError("cannot copy {} to {}", describe(source), describe(to));
}

void release(planish_device device, void* buffer) {
  try {
    with_queue(device, [&](planish_queue& queue) {
      queue.driver->release(&queue, buffer);
      return PLANISH_OK;
    });
  } catch (const UserError&) {
    return;  // The device has failed or shut down, and its memory has gone with it.
  }
}

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  for (const DeviceKind kind : kGpuKinds) {
    int id = 0;
    for (const planish_device_facts& facts : survey(kind).devices)
      found.push_back({fmt::format("{}:{}", name_of(kind), id++), facts.name, facts.memory_bytes});
  }
  return found;
}

void* device_stream(std::string_view device) {
  void* stream = nullptr;
  with_queue(parse_device(device), [&](const planish_queue& queue) {
    stream = queue.stream;
    return PLANISH_OK;
  });
  return stream;
}

DeviceArray DeviceArray::empty(std::string_view device, Extents shape, Dtype dtype) {
  DeviceArray array{.device = parse_device(device), .dtype = dtype, .shape = std::move(shape)};
  const std::size_t bytes = array.nbytes();
  with_queue(array.device, [&](planish_queue& queue) {
    return bytes > 0 ? planish_rt_allocate_on(&queue, bytes, &array.data) : PLANISH_OK;
  });
  if (array.data) array.owner = {array.data, [where = array.device](void* buffer) { release(where, buffer); }};
  return array;
}

DeviceArray DeviceArray::from_host(const NDArray& source, std::string_view device) {
  DeviceArray array = empty(device, source.shape, source.dtype);
  array.copy_from(source);
  return array;
}

DeviceArray DeviceArray::view(const planish_tensor& tensor, std::shared_ptr<const void> owner) {
  DeviceArray array{tensor.device,
                    tensor.data,
                    tensor.byte_offset,
                    to_public(run::from_abi(tensor.dtype)),
                    {tensor.shape, tensor.shape + tensor.ndim},
                    std::move(owner)};
  const std::string device = array.device_name();
  std::int64_t dense_stride = 1;
  for (int axis = tensor.ndim; tensor.strides && array.nbytes() > 0 && axis-- > 0; dense_stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 1 || tensor.strides[axis] == dense_stride) continue;
    throw UserError("{} on {} has strides; make it contiguous first", describe(array), device);
  }
  return array;
}

planish_tensor DeviceArray::tensor() const {
  return {data,    device,     static_cast<std::int32_t>(shape.size()), run::to_abi(internal(dtype)), shape.data(),
          nullptr, byte_offset};
}

std::string DeviceArray::device_name() const { return name_of(device); }

std::size_t DeviceArray::nbytes() const { return byte_size(internal(dtype), shape); }

NDArray DeviceArray::to_host() const {
  NDArray copy = NDArray::empty(shape, dtype);
  const std::size_t bytes = nbytes();
  if (bytes == 0) return copy;
  check_memory(*this);
  with_queue(device,
             [&](planish_queue& queue) { return queue.driver->read(&queue, copy.data, place_of(*this), bytes); });
  return copy;
}

void DeviceArray::copy_from(const NDArray& source) const {
  check_same_type(source, *this);
  const std::size_t bytes = nbytes();
  if (bytes == 0) return;
  check_memory(*this);
  const NDArray dense = source.is_dense() ? source : source.copy();
  with_queue(device,
             [&](planish_queue& queue) { return queue.driver->write(&queue, place_of(*this), dense.data, bytes); });
}

void DeviceArray::copy_from(const DeviceArray& source) const {
  check_same_type(source, *this);
  if (source.device_name() != device_name())
    throw UserError("cannot copy from {} to {}; go through the host", source.device_name(), device_name());
  const std::size_t bytes = nbytes();
  if (bytes == 0) return;
  check_memory(*this);
  check_memory(source);
  with_queue(device, [&](planish_queue& queue) {
    return queue.driver->copy(&queue, place_of(*this), place_of(source), bytes);
  });
}

}  // namespace planish
