#pragma once

#include "ir/loop/stmt.h"

namespace planish::codegen {

/// A launch, as a function for the device. It takes `buffers`, then `numbers`.
struct DeviceKernel {
  struct BufferParameter {
    std::string name;
    ElementType dtype;
    bool is_written;
  };

  std::string name;
  std::string label;  ///< For messages. At first, the name of the function that launches it.
  std::vector<BufferParameter> buffers;
  std::vector<std::string> numbers;
  loop::Launch launch;
};

/// Takes the launches out of `functions`, and leaves calls of the runtime that name them by position.
std::vector<DeviceKernel> outline_launches(std::vector<loop::Function>& functions);

/// The variable that a pointer is computed from.
const std::string& base_of(const loop::PrimExpr& pointer);

}  // namespace planish::codegen
