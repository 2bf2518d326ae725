// The microkernel: a register tile of accumulators, from which every product on a CPU is built. Each step multiplies
// a few rows of the left operand by a few vectors of the right one, with an instruction that `Multiplier` chose.
#pragma once

#include <functional>
#include <vector>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/footprint.h"
#include "compiler/kernels/gemm/multiplier.h"

namespace planish::kernels {

/// Converts f16 and bf16 to f32 in the fastest way that the target has. Other types stay.
loop::PrimExpr widened(Kernel& kernel, const loop::PrimExpr& value);

/// Some columns of the right operand. Dot group k of the depth, a multiple of the interleave, starts at
/// pointer[k * pitch].
struct Panel {
  loop::PrimExpr pointer;
  Dim pitch;
  Dim columns;
  bool padded;  ///< Whole vectors may be read.

  Panel advanced(const Dim& depth) const { return {loop::address(pointer, depth * pitch), pitch, columns, padded}; }
  /// The `lanes` columns from `column` on, at depth `k`.
  loop::PrimExpr load(const Dim& k, std::int64_t column, int lanes) const;
};

/// Memory to prefetch while multiplying: `rate` elements for each dot group of the depth.
struct Lookahead {
  loop::PrimExpr pointer;
  Dim rate = 0;            ///< Must have an upper bound.
  bool is_stream = false;  ///< The memory is the panel itself, for `prefetch_stream` to run ahead of.

  Lookahead advanced(const Dim& depth) const {
    return rate != 0 ? Lookahead{loop::address(pointer, depth * rate), rate, is_stream} : *this;
  }
};

/// The depth (K) of a product as nested loops over dot groups, with each loop's stride in the left operand's elements.
/// The innermost loop must be contiguous, and a multiple of the interleave, if that is above 1.
struct Depth {
  Shape extents;
  Shape strides;
};

/// How many of a tile's vectors of columns are paired, counted from the first. Pairing all would only move the
/// bottleneck to the adders; two of three fill both kinds of pipe.
constexpr int paired_vectors(int vectors) { return 2 * vectors / 3; }

/// Returns whether products of integers gain from pairing too. No addition of bytes or words can broadcast from memory.
inline bool pairs_integers(const Target& target) { return target.pairing && !target.pairing->broadcasts_from_memory; }

class Tile : KernelWriter {
 public:
  using Drain = std::function<void(int row, std::int64_t column, const loop::PrimExpr& values, const Lanes& lanes)>;

  /// The accumulators start at zero. In the default format, a panel may also hold f16 or bf16, one to a lane.
  Tile(Kernel& kernel, int rows, const Dim& columns, const ProductFormat& format = {});

  int rows() const { return rows_; }
  int vectors() const { return vectors_; }

  /// Set for a tile that does a tiny share of the work. Its code is then kept short, which saves time in compiling.
  bool is_rare = false;
  /// Set if a single row must add its products in the order in which several do.
  bool keeps_order = false;
  /// What each loop over a depth of fixed length prefetches as it goes.
  std::vector<Footprint> footprints;

  /// Loops over `depth`, with both operands in memory. `left` points at the start of each row.
  void accumulate(const std::vector<loop::PrimExpr>& left, Depth depth, const Panel& right, const Lookahead& lookahead);

  /// Accumulates contiguous rows of f32 or of words, with the `paired_vectors` multiplied as pairing.h describes. The
  /// paired sums also gain the terms of their rows and columns, which the caller takes out. `depth` is a multiple of 4.
  void accumulate_pairs(const std::vector<loop::PrimExpr>& left, const Dim& depth, const Panel& right,
                        const Lookahead& lookahead);

  /// Replaces each accumulator of a tile that is not interleaved.
  void update(const std::function<loop::PrimExpr(int row, int vector, const loop::PrimExpr& sum)>& value);

  /// Multiplies `interleave` dot groups, for a caller that makes the right operand in registers. Each row's dot groups
  /// start `position` elements after its pointer in `left`. `right` has `interleave` vectors for each vector of
  /// columns. The steps of a tile and its `drain` must lie in one block of code.
  void step(const std::vector<loop::PrimExpr>& left, const Dim& position, const std::vector<loop::PrimExpr>& right);

  /// Has the steps so far computed before the next. In unrolled code LLVM puts some off, and spills their operands.
  void settle();

  /// Adds whole vectors from rows that are `pitch` apart.
  void add_from(const loop::PrimExpr& pointer, const Dim& pitch);
  /// Stores the result in the same way.
  void store_to(const loop::PrimExpr& pointer, const Dim& pitch);

  /// Hands each vector of the result to `use`, row by row, with a column in each lane.
  void drain(const Drain& use);

 private:
  /// The rows that one instruction multiplies together, and their accumulators: `interleave` for each vector of
  /// columns. Those of a matrix instruction are [rows, columns], and those of one row [columns, interleave].
  struct RowGroup {
    int first_row;
    const MultiplyInstruction* instruction;
    std::vector<loop::PrimExpr> accumulators;
    std::vector<loop::PrimExpr> pairs;  ///< Sums in 16 bits that the accumulators do not hold yet.
  };

  loop::PrimExpr load_left(const RowGroup& group, const std::vector<loop::PrimExpr>& left, const Dim& position) const;
  std::vector<loop::PrimExpr> load_right(Panel right, const Dim& k);
  void multiply(RowGroup& group, std::size_t number, const loop::PrimExpr& left, const loop::PrimExpr& right);
  void step_pair(const std::vector<loop::PrimExpr>& left, const Dim& k, const Panel& right, bool subtracts);
  void prefetch(const Panel& right, const Lookahead& lookahead, const Dim& first, std::int64_t count);
  void prefetch_footprints(const Dim& step, const Dim& steps);
  void widen_pairs(RowGroup& group, std::size_t number);
  void widen_all_pairs();
  loop::PrimExpr row_of(const RowGroup& group, int row, int vector) const;

  ProductFormat format_;
  Multiplier multiplier_;
  int rows_;
  int vectors_;
  Dim columns_;
  std::vector<RowGroup> groups_;  ///< If the multiplier offsets the left operand, the last is a row of zeros.
  loop::PrimExpr zeros_;          ///< That row's left operand.
  int steps_in_pairs_ = 0;
};

/// Calls `body` for tile number `tile` of `rows` cut into tiles of `height`. The height is a constant in each call,
/// so a last tile of unknown height is done in pieces.
void with_tile_rows(loop::Builder& builder, const Dim& tile, const Dim& rows, int height,
                    const std::function<void(const Dim& first_row, int height)>& body);

}  // namespace planish::kernels
