// An operand of a tile, and its way through shared memory.
#pragma once

#include "compiler/kernels/gpu/threads.h"
#include "compiler/kernels/gpu/tiling.h"

namespace planish::kernels::gpu {

/// A matrix that a tile reads. Its outer index counts rows on the left or columns on the right; `depth` is along K.
struct TileOperand {
  Dim count;
  OperandRuns runs;
  /// Computes the part of an index that does not change along K, once for each outer index that a thread fetches.
  std::function<Shape(const Dim& outer)> locate;

  // The operand is a stored value, which is zero outside its shape if `is_padded`. A run follows its `axis`.
  graph::Value value = {};
  int axis = 0;
  bool is_padded = false;
  std::function<Shape(const Shape& located, const Dim& depth)> index = {};
  /// Or else this computes `count` neighbours along K.
  std::function<loop::PrimExpr(Evaluator&, const Shape& located, const Dim& depth, int count)> compute = {};
};

/// Sets the longest run of a stored value that is contiguous and aligned. `extent` must be a multiple of it.
void find_run(Kernel& kernel, TileOperand& operand, const Dim& extent);

/// True if the operand can go to shared memory in the background, where its runs stay runs and have the type `staged`.
bool suits_copies(const Kernel& kernel, const TileOperand& operand, ElementType staged);

/// Where the chunks of an operand lie in shared memory, as lines along K or along the outer index.
struct StagedLayout {
  StagedLayout(const Tiling& tiling, ElementType staged, int outer_count, bool lines_along_depth);

  /// Of one stage.
  int size() const;
  /// A run of up to `widest_run` from a multiple of its length on is contiguous.
  Dim at(loop::Builder& builder, const Dim& outer, const Dim& k) const;

  ElementType dtype;
  int outers;
  int depth;
  bool along_depth;
  /// Hopper's tensor cores read lines of 128 bytes, in which the pieces of 16 change places by the line's number. Other
  /// layouts pad each line by a piece. Either spreads a warp's accesses over the banks.
  bool is_swizzled;
};

/// Moves the chunks of one operand of a block's tile to shared memory.
class StagedOperand : KernelWriter {
 public:
  /// `memory` has room for the stages. The tile starts at the outer index `first`.
  StagedOperand(Kernel& kernel, const Dim& thread, const TileOperand& operand, const StagedLayout& layout,
                loop::PrimExpr memory, const Dim& first, Dim depth);

  /// True if the chunks may be fetched while earlier kernels run.
  bool is_constant() const;
  /// Begins to bring `chunk` to `stage`. It is there after `finish`, and after the copies are waited for.
  void start(const Dim& chunk, const Dim& stage) const;
  void finish(const Dim& stage) const;

  const StagedLayout& layout() const { return layout_; }
  loop::PrimExpr memory_of(const Dim& stage) const;

 private:
  /// One run that a thread moves.
  struct Share {
    loop::PrimExpr is_real;
    Shape places;  ///< One for the run, or one for each number if the layout's lines go the other way.
    Dim k;
    Shape located;
    loop::PrimExpr held;  ///< Between `start` and `finish`, unless the copy is asynchronous.
  };

  struct Source {
    loop::PrimExpr pointer;
    Dim position;
    loop::PrimExpr inside;  ///< Otherwise the run is zeros.
  };

  Source source_of(const Share& share, const Dim& depth) const;
  void fetch(const Share& share, const Dim& depth, const Dim& stage) const;

  const TileOperand& operand_;
  StagedLayout layout_;
  loop::PrimExpr memory_;
  Dim depth_;
  int run_;
  loop::Type read_type_;
  bool is_copied_;
  std::vector<Share> shares_;
};

}  // namespace planish::kernels::gpu
