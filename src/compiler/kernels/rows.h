#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {

/// Computes a kernel's row-wise nodes: a pass over the row for each reduction or pair of independent ones, and one for
/// the result. A value that is expensive to compute and needed again is kept in a row of scratch memory.
class RowProgram : protected KernelWriter {
 public:
  /// Rows are numbered row-major over all axes but the last.
  RowProgram(Kernel& kernel, Dim row, Dim worker)
      : KernelWriter(kernel), row_(std::move(row)), worker_(std::move(worker)) {}

  virtual ~RowProgram() = default;

  /// Computes the row of the kernel's result, and stores it.
  void compute();

 protected:
  // The passes over a row, which a GPU shares between threads.
  virtual loop::PrimExpr reduce(const graph::Node& reduction);
  virtual void for_each_column(const Dim& length, const std::function<void(const Dim& first, const Lanes&)>& body);

  Shape index_of(graph::Value value, const Dim& column);

 private:
  using Cone = std::set<graph::Value>;

  void collect(graph::Value value, Cone& cone) const;
  std::map<graph::Value, loop::PrimExpr> choose_kept(const std::vector<const graph::Node*>& reductions,
                                                     const Cone& cone);
  /// `reduction`, and later ones whose terms need only what is at hand.
  std::vector<const graph::Node*> sharing_pass_with(const graph::Node& reduction) const;
  void reduce_together(const std::vector<const graph::Node*>& reductions);

  Dim row_;
  Dim worker_;
  std::vector<std::pair<Shape, Shape>> row_indices_;     ///< By the shape of the rows.
  std::set<graph::Value> at_hand_;                       ///< Computed for this row already.
  std::map<const graph::Node*, loop::PrimExpr> totals_;  ///< The accumulators of the reductions whose pass is done.
};

}  // namespace planish::kernels
