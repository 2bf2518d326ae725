// What is run on GPUs, by the tests and by the bundle. It needs neither LLVM nor GoogleTest.
#pragma once

#include "support/random_graph.h"

namespace planish::test {

struct GpuCase {
  std::string name;
  /// For the CPU, it has a reference: it uses no vendor's library and no loops of its own.
  std::function<Case(DeviceKind)> make;
  double tolerance = 1e-5;
  std::vector<std::string> algorithms = {};  ///< That it must use.
  bool is_exact = false;
  bool needs_doubles = false;
};

/// Small ones, that between them reach every generator.
std::vector<GpuCase> kernel_cases();
/// Products that are worth running with several tilings.
std::vector<GpuCase> tile_cases();
/// A matrix product and a convolution, of a random type, and with random sizes and layouts.
GpuCase random_products(std::uint64_t seed);
GpuCase random_integers(std::uint64_t seed);
/// The kernel cases that multiply few rows, or read stored weights.
std::vector<GpuCase> weight_cases();
/// The library of each kind of GPU.
std::vector<GpuCase> vendor_cases();
GpuCase random_case(std::uint64_t seed);
GpuCase resnet_case();

}  // namespace planish::test
