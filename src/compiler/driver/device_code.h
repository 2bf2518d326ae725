#pragma once

#include "compiler/kernels/program.h"

namespace planish::compiler {

/// What planish_device_code holds.
struct DeviceCode {
  struct Image {
    int architecture;
    std::string bytes;
  };
  struct Kernel {
    std::string name;
    std::size_t num_buffers;
    std::size_t num_numbers;
  };

  std::vector<Image> images;
  std::vector<Kernel> kernels;
  bool is_replayable = false;
};

/// Compiles the launches in the program's kernels, and leaves those with only their host's part.
DeviceCode take_device_code(kernels::Program& program, const Gpu& gpu);

}  // namespace planish::compiler
