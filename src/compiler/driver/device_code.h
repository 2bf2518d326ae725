#pragma once

#include "compiler/driver/entries.h"

namespace planish::compiler {

/// What planish_device_code holds.
struct DeviceCode {
  struct Image {
    int architecture;
    std::string bytes;
  };
  struct KernelSignature {
    std::string name;
    std::size_t num_buffers;
    std::size_t num_numbers;
    std::int64_t shared_bytes;
    loop::LaunchTraits::Devices devices;
  };

  std::vector<Image> images;
  std::vector<KernelSignature> kernels;
  bool is_replayable = false;
};

/// Compiles the launches in the library's kernels, which the first body holds, and leaves those with only their host's
/// part.
DeviceCode take_device_code(EntryBodies& bodies, const Gpu& gpu);

}  // namespace planish::compiler
