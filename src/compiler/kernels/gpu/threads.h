// Ways to share work between a GPU's threads.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels::gpu {

/// The threads in a block. Every GPU allows this many.
constexpr int kBlockThreads = 256;

/// Returns `index` as a symbol with the bounds [0, extent), which the caller guarantees.
Dim known_below(loop::Builder& builder, const Dim& index, const Dim& extent);

/// Calls `body` where 0 <= `index` < `extent`, with an index that knows its range. It must hold no barrier.
void if_below(loop::Builder& builder, const Dim& index, const Dim& extent, const std::function<void(const Dim&)>& body);

/// As `unflatten`, with positions that know their ranges.
Shape split_block(loop::Builder& builder, Dim block, const Shape& grid);

/// A launch with a thread for each index of `shape`.
void for_each_element(loop::Builder& builder, const Shape& shape, const std::function<void(const Shape&)>& body);

/// True if neighbours on `axis` of a stored value, or of a view of one, are neighbours in memory.
bool is_contiguous(Kernel& kernel, graph::Value value, int axis);

/// Divides the threads of a block into teams, each of which works on one row or one result. `size` is a power of two.
class Team {
 public:
  enum class Neighbours : std::uint8_t { members, teams };

  Team(loop::Builder& builder, const Dim& thread, int size, Neighbours neighbours = Neighbours::members);
  /// A team in a block of `threads`, which reduces by warp shuffles where the kernel's target has them.
  Team(Kernel& kernel, const Dim& thread, int size, Neighbours neighbours = Neighbours::members,
       int threads = kBlockThreads);

  const Dim& number() const { return number_; }
  const Dim& member() const { return member_; }

  /// Shares out [0, count) among the members.
  void for_each(const Dim& count, const std::function<void(const Dim&)>& body) const;
  /// Gives every member the total of `term` over [0, count). All threads of the block must call it.
  loop::PrimExpr reduce(graph::Reduction kind, ElementType dtype, const Dim& count,
                        const std::function<loop::PrimExpr(const Dim&)>& term);
  /// Gives every member the total of one value from each.
  loop::PrimExpr reduce(graph::Reduction kind, const loop::PrimExpr& own);

 private:
  Team(loop::Builder& builder, const Dim& thread, int size, Neighbours neighbours, int threads, bool has_warps);

  Dim slot_of(const Dim& member) const;
  loop::PrimExpr slots_for(ElementType dtype);
  loop::PrimExpr reduce_in_warps(graph::Reduction kind, const loop::PrimExpr& own);

  loop::Builder& builder_;
  int size_;
  Neighbours neighbours_;
  int threads_;
  bool has_warps_;
  Dim number_;
  Dim member_;
  std::map<ElementType, loop::PrimExpr> slots_;
};

/// The size of a team that reduces about `length` contiguous elements.
int team_size_for(std::int64_t length);

}  // namespace planish::kernels::gpu
