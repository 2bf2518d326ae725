#pragma once

#include <map>

#include "ir/loop/stmt.h"

namespace planish::codegen {

/// A launch, as a function for the device. It takes `buffers`, then `numbers`.
struct DeviceKernel {
  struct BufferParameter {
    std::string name;
    ElementType dtype;
    bool is_written;
    bool is_read;
    bool is_aligned;
    bool is_constant;
  };

  std::string name;
  std::string label;  ///< For messages. At first, the name of the function that launches it.
  std::vector<BufferParameter> buffers;
  std::vector<std::string> numbers;
  loop::Launch launch;
};

/// Takes the launches out of `functions`, and leaves calls of the runtime that name them by position.
std::vector<DeviceKernel> outline_launches(std::vector<loop::Function>& functions);

/// Where a block's arrays lie in its shared memory.
struct SharedLayout {
  explicit SharedLayout(const loop::Launch& launch);

  /// CUDA lets a kernel declare no more than 48 KB. Beyond that, the launch asks for the memory.
  std::int64_t dynamic_bytes() const;

  std::map<std::string, std::int64_t> offsets;
  std::int64_t bytes = 0;
  bool is_swizzled;  ///< Hopper's tensor cores need whole blocks of 1024 bytes.
};

/// The variable that a pointer is computed from.
const std::string& base_of(const loop::PrimExpr& pointer);

}  // namespace planish::codegen
