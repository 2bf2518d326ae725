// A GPU made of the CPU, for the stand-in drivers. Any misuse ends the process with a message.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace stand_in {

[[noreturn]] void fail(const std::string& message);

inline void require(bool holds, const std::string& message) {
  if (!holds) fail(message);
}

/// Adds a line to the file that STAND_IN_LOG names.
void log(const std::string& line);
/// A number from the environment.
std::int64_t setting(const char* name, std::int64_t otherwise);
/// Counts what is alive. The log ends with a line for each kind that is left.
void count(const std::string& kind, int change);

/// Each entry of a stand-in holds it.
std::unique_lock<std::recursive_mutex> lock();

/// Ends against a guard page, starts as NaN, and cannot be touched outside `with_memory`. Null beyond STAND_IN_MEMORY.
char* allocate(std::size_t bytes);
void release(const void* start);
/// The start of the allocation that holds all of these bytes, or null.
char* owner_of(const void* address, std::size_t bytes);
void with_memory(const std::function<void()>& use);
/// Inside `with_memory`, bars or allows again every access to the allocation that holds `address`.
void hide(const void* address, bool is_hidden);
/// From now on, it can be touched at any time.
void share_memory();

/// Kernels of a GPU language, compiled as C++.
class Program {
 public:
  /// `language` is a header of this folder, which defines `run_kernel`. `flags` are for the C++ compiler.
  Program(const std::string& source, const std::string& language, const std::string& flags = "");

  /// Gets pointers to the kernel's arguments.
  using Kernel = void (*)(void* const* arguments);
  /// Null if there is none.
  Kernel find(const std::string& name) const;

 private:
  void* library_;
};

using Size = std::array<std::uint32_t, 3>;

/// What only CUDA's launches have.
struct LaunchExtras {
  std::size_t dynamic_shared_bytes = 0;
  /// True if the kernel ahead may still run, so that every thread must reach griddepcontrol.wait.
  bool overlaps = false;
  /// The buffers that the kernel ahead may use. Their allocations cannot be touched before that wait.
  std::vector<const void*> busy;
};

/// Runs the warps of each block in turn, each up to its next barrier.
void launch(Program::Kernel kernel, void* const* arguments, Size blocks, Size threads, const LaunchExtras& extras = {});

/// Dense and row-major, unless transposed.
struct Matrix {
  const void* data;
  std::int64_t pitch;
  bool is_transposed;
};

enum class Real : std::uint8_t { f32, f64, f16, bf16 };

/// What the vendors' libraries compute, on memory that they check.
void multiply(Real type, Matrix left, Matrix right, void* result, std::int64_t rows, std::int64_t columns,
              std::int64_t depth);

struct Convolution {
  std::array<std::int64_t, 4> images;  ///< NHWC
  std::array<std::int64_t, 4> result;
  std::array<std::int64_t, 2> kernel;
  std::array<std::int64_t, 2> strides;
  std::array<std::int64_t, 2> padding;  ///< On both sides.
  bool has_filters_last;
};
void convolve(const Convolution& sizes, const void* images, const void* weights, void* result);

}  // namespace stand_in
