#pragma once

#include <array>
#include <string_view>

#include "base/device_kind.h"

namespace planish::codegen {

/// How one GPU language spells the constructs that CUDA, OpenCL and Metal have in common.
struct Dialect {
  /// How a kernel takes each buffer: as a pointer, as that and an offset in bytes, or as a member of one struct.
  enum class Passing : std::uint8_t { pointers, offsets, structure };

  DeviceKind kind;
  std::string_view extension;
  /// Defines the types i8 to u64 and f32, and the conversions between a float and its bits.
  std::string_view prelude;
  std::string_view double_prelude;

  std::string_view kernel;       ///< Starts a definition.
  std::string_view fixed_block;  ///< Promises a block's size, from its extents, their product and CUDA's ", blocks".
  Passing passing;
  std::string_view builtins;     ///< Parameters after ours.
  std::string_view block_index;  ///< From an axis's letter and its number.
  std::string_view thread_index;

  // What a pointer is qualified with, by the memory that it points to.
  std::string_view device_space;
  std::string_view shared_space;
  std::string_view private_space;
  std::string_view shared_array;  ///< Starts a declaration.
  std::string_view unaliased;

  std::array<std::string_view, 2> barriers;  ///< The second covers all memory.
  std::string_view unroll;
  std::string_view float_suffix;           ///< Of a math function.
  bool lacks_functions_near_zero = false;  ///< expm1 and log1p, which the prelude then has with an underscore.
};

const Dialect& dialect_of(DeviceKind kind);

}  // namespace planish::codegen
