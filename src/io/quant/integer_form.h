// Quantised types as the kernels see them. This is all that a type needs to get integer products on every target.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace planish::io {

/// Every block is made of runs of this many elements.
inline constexpr int kRunLength = 32;

struct BlockParts {
  std::array<std::uint8_t, 256> codes;
  std::array<std::uint8_t, 16> steps;         ///< One for each group.
  std::array<std::uint8_t, 16> offset_steps;  ///< The same.
  std::uint16_t scale;                        ///< The bits of an f16.
  std::uint16_t offset;                       ///< The same.
};

/// An element is scale * (step - step_zero) * (level - zero) + offset * offset_step.
/// Its level is its code, unless there is a table. Without `step_bits`, the two steps are 1.
struct IntegerForm {
  DType dtype;
  int bits;
  int zero;
  bool has_offset;
  int group;  ///< Elements that share their steps: a run, or half of one.
  int step_bits;
  int step_zero;
  std::span<const std::uint8_t> levels;
  void (*take_apart)(const std::uint8_t* block, BlockParts& parts);

  int highest_level() const { return levels.empty() ? (1 << bits) - 1 : levels.back(); }
};

/// Null for a type that has none.
const IntegerForm* integer_form(DType dtype);

}  // namespace planish::io
