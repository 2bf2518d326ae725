// The table of multiply instructions: FMA, dot products and matrix instructions, as data. The microkernel and the
// packer of weights read these rows, and know no instruction by name.
#pragma once

#include <span>
#include <string_view>

#include "base/dtype.h"

namespace planish {

/// An instruction that computes C[m, n] += A[m, k] * B[k, n], with each matrix in one vector register.
///
/// The shape fixes the layouts. A is [m][k], repeated until it fills the register. B is [n][k], so the k numbers of a
/// column lie side by side. C is [m][n]. On a GPU's tensor cores, the threads of a warp or of four share the matrices.
struct MultiplyInstruction {
  /// As `n`: as many columns as fill a vector of any width.
  static constexpr int kAnyWidth = 0;

  std::string_view name;     ///< The mnemonic, or a description if LLVM chooses the instructions.
  std::string_view feature;  ///< What a device needs for it, in LLVM's spelling. Empty if every CPU will do.
  ElementType left;
  ElementType right;
  ElementType accumulator;
  int m;
  int n;
  int k;
  /// The cost, as the multiply-adds in the time of one in f32. Any widening of the accumulators is counted in.
  double speed;
  /// LLVM's name, without the suffix for overloaded types. If empty, the product is spelled in plain arithmetic.
  std::string_view intrinsic = {};
  /// The intrinsic's arguments in order, of the letters a, b and c. Without c, its result is added to C.
  std::string_view arguments = {};

  /// True if the intrinsic itself adds to the accumulators.
  bool accumulates() const { return arguments.find('c') != std::string_view::npos; }
};

std::span<const MultiplyInstruction> multiply_instructions();

}  // namespace planish
