#pragma once

#include "compiler/kernels/indices.h"
#include "compiler/kernels/kernel.h"
#include "ir/graph/op.h"

namespace planish::kernels {

/// A vector of `width` lanes, of which the first `active` are in use. `active` may exceed `width`.
struct Lanes {
  int width = 1;
  Dim active = 1;

  /// A symbol for the lane's number. An index that holds it is a vector of indices.
  Dim lane() const;
  /// The mask of the active lanes, or no expression if all are active.
  loop::PrimExpr mask() const;
};

/// Calls `body` with the start of each whole vector of [0, length), and of the partial one at the end.
void for_each_vector(loop::Builder& builder, const Dim& length, int width,
                     const std::function<void(const Dim& first, const Lanes& lanes)>& body);

/// Calls `body` for each of [0, count). Threads share those out as tasks of `per_task` consecutive ones.
void for_each_in_tasks(loop::Builder& builder, const Dim& count, std::int64_t per_task,
                       const loop::Builder::ThreadedBody& body);

/// Evaluates the i64 `number` here, and returns it as an index.
Dim as_index(loop::Builder& builder, const loop::PrimExpr& number);

/// The lanes with which to reduce `length` elements. A vector of several registers gives independent accumulators,
/// which hides the latency of each addition.
int reduction_width(const Kernel& kernel, const Dim& length);

/// True if the result is so large that its epilogue would wait for memory.
bool outgrows_l2(const Kernel& kernel);
/// The pointer and offset at which the epilogue writes the element at `index`, and then those of what it reads of the
/// result's size.
std::vector<std::pair<loop::PrimExpr, Dim>> epilogue_places(Kernel& kernel, const Shape& index);
/// Prefetches `count` elements from each of those places on.
void prefetch_epilogue(Kernel& kernel, const Shape& index, const Dim& count);

/// Generates the elements of a kernel's fused nodes from their tensor expressions, a vector at a time.
/// An evaluator remembers what it has computed, so it must not outlive the block in which it was first used.
class Evaluator : public graph::Elements {
 public:
  explicit Evaluator(Kernel& kernel, Lanes lanes = {}) : Evaluator(kernel, std::move(lanes), kernel.builder()) {}
  Evaluator(Kernel& kernel, Lanes lanes, loop::Builder& builder)
      : kernel_(kernel), builder_(builder), lanes_(std::move(lanes)) {}

  /// Computes the kernel's result at `index` and stores it.
  void store_result(const Shape& index);

  /// The epilogue of a tuned generator: takes the anchor's values at `index` and the positions after it on the last
  /// axis, applies the nodes that follow, and stores the result.
  void finish_anchor(Shape index, const loop::PrimExpr& values, const Lanes& lanes);

  /// Makes `elements` what `read` gives for `value` at `index`.
  void assume(graph::Value value, const Shape& index, const loop::PrimExpr& elements);

  /// Access to a generator's own scratch memory, under this vector's mask.
  loop::PrimExpr load(const loop::PrimExpr& pointer, const Dim& position);
  void store(const loop::PrimExpr& pointer, const Dim& position, const loop::PrimExpr& value);

  /// An element of the i64 `numbers`, clamped to [low, high].
  Dim read_clamped(graph::Value numbers, const Shape& at, const Dim& low, const Dim& high);
  Dim read_position(graph::Value positions, const Shape& at, const Dim& extent) {
    return read_clamped(positions, at, 0, extent - 1);
  }

  /// How many accesses so far were gathers or scatters.
  int scattered_accesses() const { return scattered_accesses_; }

  loop::Builder& builder() override { return builder_; }
  loop::PrimExpr read(graph::Value value, const Shape& position) override;
  loop::PrimExpr read_or(graph::Value value, const Shape& index, const loop::PrimExpr& otherwise) override;
  loop::PrimExpr number(const Dim& index) override;
  Dim index(const loop::PrimExpr& number) override { return as_index(builder_, number); }
  loop::PrimExpr reduce(graph::Reduction kind, ElementType dtype, const Shape& extents, const Term& term) override;

  /// If not zero, each contiguous load prefetches into L1 what lies so many bytes ahead.
  std::int64_t prefetch_bytes = 0;

 protected:
  /// Generates an element that `read` does not remember.
  virtual loop::PrimExpr evaluate(graph::Value value, const Shape& index);

  Kernel& kernel_;

 private:
  loop::PrimExpr compute(const graph::Node& node, const Shape& index);
  loop::PrimExpr fetch(graph::Value value, const Shape& index);
  /// The number of leading axes of `extents` that cannot join the last one without making a read of `term` a gather.
  std::ptrdiff_t count_row_axes(const Shape& extents, const Term& term);
  loop::PrimExpr element_index(const Dim& position, bool force_vector);
  loop::PrimExpr in_scope(const Lanes& lanes, const loop::PrimExpr& guard,
                          const std::function<loop::PrimExpr(Evaluator&)>& body);

  loop::Builder& builder_;
  Lanes lanes_;
  loop::PrimExpr guard_ = loop::boolean(true);      ///< Where it is false, indices may be out of range.
  loop::PrimExpr row_guard_ = loop::boolean(true);  ///< The part of `guard_` that all lanes share.
  std::map<graph::Value, std::vector<std::pair<Shape, loop::PrimExpr>>> computed_;
  int scattered_accesses_ = 0;
};

}  // namespace planish::kernels
