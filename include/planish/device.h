// GPUs, and arrays in their memory. This needs only libplanish_runtime.
#pragma once

#include <string>

#include "planish/abi.h"
#include "planish/ndarray.h"

#pragma GCC visibility push(default)
namespace planish {

struct DeviceInfo {
  std::string name;  ///< "cuda:0", "opencl:1" or "metal:0". Wherever one is taken, "cuda" stands for "cuda:0".
  std::string model;
  std::uint64_t memory_bytes;
};

/// The devices that this machine's drivers offer. An OpenCL device may be a CPU.
std::vector<DeviceInfo> devices();

/// The CUstream, cl_command_queue or MTLCommandQueue on which device arrays are copied. It lasts as long as the
/// process. OpenCL buffers must come from its context to be used as device arrays.
void* device_stream(std::string_view device);

/// Dense, row-major elements in a device's memory. Copies share them. Each call has finished when it returns.
struct DeviceArray {
  planish_device device = {};
  void* data = nullptr;  ///< As in planish_tensor.
  std::uint64_t byte_offset = 0;
  Dtype dtype = float32;
  Extents shape = {};
  std::shared_ptr<const void> owner = {};  ///< Keeps `data` alive. Without one, that is up to the caller.

  /// New memory, uninitialised.
  static DeviceArray empty(std::string_view device, Extents shape, Dtype dtype = float32);
  static DeviceArray from_host(const NDArray& source, std::string_view device);
  /// Wraps the memory of a DLTensor without copying it. Throws Error unless that is dense and on a GPU.
  static DeviceArray view(const planish_tensor& tensor, std::shared_ptr<const void> owner = {});

  /// Describes the array as a DLTensor, which is valid as long as this object is.
  planish_tensor tensor() const;
  std::string device_name() const;
  std::size_t nbytes() const;

  NDArray to_host() const;
  /// `source` must have the same type and shape. A DeviceArray must also be on the same device, and must not overlap.
  void copy_from(const NDArray& source) const;
  void copy_from(const DeviceArray& source) const;

  /// A model uses the memory of its result again once the last copy of the array is gone. Call this if work on a
  /// stream of your own may still use it by then. It is then freed instead, as any other array's is.
  void forbid_reuse() const;
};

}  // namespace planish
#pragma GCC visibility pop
