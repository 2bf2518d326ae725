// The code that reads a packed block: its levels, and the factors that make weights of them.
#pragma once

#include "compiler/kernels/gemm/block_layout.h"

namespace planish::kernels {

/// Reads `lanes` columns of one block, from `column` on.
class Unpacker {
 public:
  /// The weights of a group are scale * (level - zero) + offset. Each is f32.
  struct Factors {
    loop::PrimExpr scale;
    loop::PrimExpr zero;    ///< A literal, unless the type has zero points.
    loop::PrimExpr offset;  ///< No expression, unless the type has offsets.
  };

  /// What multiplies the sum of a group's products with levels, and what multiplies the sum of its activations unless
  /// the zero point is fixed.
  struct Scales {
    loop::PrimExpr of_products;
    loop::PrimExpr of_activations;
  };

  /// As a `CodeReader`, but gives an i32 for each lane, which holds the four levels of a dot group.
  using DotGroupLevels = std::function<loop::PrimExpr(const Dim& dot_group)>;
  /// Gives one level for each lane. It must be asked for each position of the sub-block in order, and in one scope.
  using SingleLevels = std::function<loop::PrimExpr(int k)>;

  Unpacker(Kernel& kernel, const BlockLayout& layout, loop::PrimExpr block, Dim column, int lanes);

  DotGroupLevels levels(const Dim& subblock) const;
  SingleLevels single_levels(const Dim& subblock) const;
  Factors factors(const Dim& subblock, int group) const;
  Scales scales(const Dim& subblock, int group) const;
  /// The weights for `levels`, each in a lane of its own, with the bits that io::dequantize gives.
  loop::PrimExpr dequantized(const loop::PrimExpr& levels, const Factors& factors) const;

 private:
  FieldReader own_codes(const Dim& subblock) const;
  loop::PrimExpr as_f32(const loop::PrimExpr& floats) const;
  loop::PrimExpr read_scale(std::int64_t number) const;
  loop::PrimExpr look_up(const loop::PrimExpr& codes) const;

  Kernel& kernel_;
  const BlockLayout& layout_;
  FieldReader fields_;
  std::vector<Factors> header_;  ///< One for each scale of the block.
};

}  // namespace planish::kernels
