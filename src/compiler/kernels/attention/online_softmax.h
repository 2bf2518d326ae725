// The online softmax of attention on a CPU, which rescales a row's sums whenever a higher score turns up.
#pragma once

#include "compiler/kernels/attention/access.h"

namespace planish::kernels {

/// The softmax works on two registers at a time, so that its maxima and sums form two chains.
inline int softmax_lanes(const Kernel& kernel) { return 2 * kernel.lanes(); }

/// e to the `difference`, which is not above zero. A weight that is rounded to words next need only be coarse.
loop::PrimExpr softmax_weight(Kernel& kernel, const loop::PrimExpr& difference, bool is_coarse = false);

/// Returns true if the weights are divided by their total before they meet the values, as a model's own nodes do it.
/// Exact code does so where it can, which takes a single block of all the keys.
bool divides_weights_first(const AttentionAccess& access);

/// The running softmax of one row, in scratch memory: its weighted values, the total of its weights, and the highest
/// score, to which both are relative.
class RowAccumulators : KernelWriter {
 public:
  /// The floats that one row takes.
  static Dim pitch(const AttentionAccess& access);

  /// Number `row` of those at `memory`.
  RowAccumulators(const AttentionAccess& access, const loop::PrimExpr& memory, const Dim& row);

  const loop::PrimExpr& values() const { return start_; }
  loop::PrimExpr highest() const;

  void clear() const;
  /// For a row that is still clear.
  void set_highest(const loop::PrimExpr& score) const;
  /// Makes the row relative to `higher`, which is not below the highest score so far.
  void raise(const loop::PrimExpr& higher) const;
  /// Calls `body` with a mutable vector, to which it adds weights.
  void add_to_total(const std::function<void(const loop::PrimExpr& total)>& body) const;
  /// Adds what `other` has gathered from other keys.
  void merge(const RowAccumulators& other) const;
  loop::PrimExpr divisor(const Dim& head, const KeyRange& range) const;
  /// Divides the values, and hands them to the kernel's epilogue.
  void finish(const Shape& row_index, const KeyRange& range) const;

 private:
  void for_each_sum(const std::function<void(const loop::PrimExpr& place)>& body) const;

  const AttentionAccess& access_;
  loop::PrimExpr start_;
  Dim total_;  ///< Where the total starts.
};

}  // namespace planish::kernels
