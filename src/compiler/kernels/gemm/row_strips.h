// Sorts the rows of a matmul with stored weights into strips, each of which passes over the weights once.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Rows that use one expert. With the rows sorted by expert, they take `rows` consecutive slots from `first_slot` on.
struct RowStrip {
  Dim expert;
  Dim first_slot;
  Dim rows;
};

/// The strips of the kernel's anchor. Without experts, a row's slot is its number. With them, the constructor generates
/// a counting sort of the rows, and an expert that no row chose has no strip.
class RowStrips : KernelWriter {
 public:
  RowStrips(Kernel& kernel, std::int64_t most_rows);

  bool has_experts() const { return static_cast<bool>(strips_); }
  const Dim& rows() const { return rows_; }
  const Dim& count() const { return count_; }
  /// The condition that no strip has a second row.
  loop::PrimExpr are_single_rows() const;

  RowStrip at(const Dim& number) const;
  /// The number of a slot's row, in row-major order.
  Dim row_of(const Dim& slot) const { return strips_ ? read(row_of_slot_, slot) : slot; }
  /// The index of an element of a slot's row, in the left operand or in the result.
  Shape index_of(const Dim& slot, const Dim& column = 0) const { return index_of_row(row_of(slot), column); }
  Shape index_of_row(const Dim& row, const Dim& column = 0) const;

 private:
  void sort_by_expert(graph::Value experts, const Dim& expert_count);
  Dim read(const loop::PrimExpr& table, const Dim& position) const;

  std::int64_t most_rows_;  ///< In a strip.
  Shape row_axes_;
  Dim rows_;
  Dim count_;
  // Tables of i64, if there are experts.
  loop::PrimExpr strips_;  ///< The three fields of each strip.
  loop::PrimExpr row_of_slot_;
};

}  // namespace planish::kernels
