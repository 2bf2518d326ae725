// The register tile, from which every product is built: rows of the left operand are broadcast against vectors of
// the right one.
#pragma once

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/words.h"

namespace planish::kernels {

/// f16 and bf16 become f32 in the fastest way that `target` has. Other types stay.
loop::Expr widened(loop::Builder& builder, const Target& target, const loop::Expr& value);

/// Columns of the right operand: step k of the depth starts at pointer[k * pitch].
struct Panel {
  loop::Expr pointer;
  Dim pitch;
  Dim columns;
  bool padded;  ///< Whole vectors may be read.

  Panel advanced(const Dim& steps) const { return {loop::address(pointer, steps * pitch), pitch, columns, padded}; }
};

/// Memory to fetch into L2 while multiplying: `rate` elements for each step of the depth.
struct Lookahead {
  loop::Expr pointer;
  Dim rate = 0;  ///< It has an upper bound.

  Lookahead advanced(const Dim& steps) const {
    return rate != 0 ? Lookahead{loop::address(pointer, steps * rate), rate} : *this;
  }
};

/// The depth of a product as nested loops, with the stride of each in the left operand. A step takes a whole word.
struct Depth {
  Shape extents;
  Shape strides;
};

class Tile {
 public:
  using Drain = std::function<void(int row, std::int64_t column, const loop::Expr& sums, const Lanes& lanes)>;

  /// Starts at zero. With plain factors, the right operand of f32 sums may be f16 or bf16.
  Tile(loop::Builder& builder, const Target& target, int rows, const Dim& columns, DType dtype = DType::f32,
       Factors factors = Factors::plain);

  int rows() const { return rows_; }
  /// `left` points at the start of each row.
  void accumulate(const std::vector<loop::Expr>& left, Depth depth, const Panel& right, const Lookahead& lookahead);
  /// Adds whole vectors from rows that are `pitch` apart.
  void add_from(const loop::Expr& pointer, std::int64_t pitch);
  void drain(const Drain& use) const;

 private:
  Lanes lanes_of(int vector) const { return {lanes_, columns_ - std::int64_t{vector} * lanes_}; }
  void step(const std::vector<loop::Expr>& left, const Dim& position, const Panel& right, const Dim& k);

  loop::Builder& builder_;
  const Target& target_;
  int lanes_;
  int rows_;
  int vectors_;
  Dim columns_;
  Factors factors_;
  std::vector<loop::Expr> sums_;  ///< Where bytes are signed, a last row holds what a left operand of zeros gives.
};

/// Calls `body` for tile number `tile` of `rows` cut into tiles of `height`. Its height is a constant in each call,
/// so a last tile of unknown height is done in pieces.
void with_tile_rows(loop::Builder& builder, const Dim& tile, const Dim& rows, int height,
                    const std::function<void(const Dim& first_row, int height)>& body);

}  // namespace planish::kernels
