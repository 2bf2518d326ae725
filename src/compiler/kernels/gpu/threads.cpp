#include "compiler/kernels/gpu/threads.h"

#include <bit>

#include "compiler/kernels/gpu/instructions.h"

namespace planish::kernels::gpu {

using loop::PrimExpr;

Dim known_below(loop::Builder& builder, const Dim& index, const Dim& extent) {
  const std::int64_t limit = extent.bounds().high;
  if (limit <= 1) return 0;
  const std::string name = builder.fresh_name("i");
  builder.define(name, index);
  return Dim::symbol(name, {0, limit == Interval::kHighest ? limit : limit - 1});
}

void if_below(loop::Builder& builder, const Dim& index, const Dim& extent,
              const std::function<void(const Dim&)>& body) {
  if (provably_at_most(index + 1, extent)) {
    body(builder.let_index(index));
    return;
  }
  builder.branch(loop::less(index, extent), [&] { body(known_below(builder, index, extent)); });
}

Shape split_block(loop::Builder& builder, Dim block, const Shape& grid) {
  Shape place(grid.size());
  for (std::size_t axis = grid.size(); axis-- > 1;) {
    place[axis] = known_below(builder, block % grid[axis], grid[axis]);
    block = builder.let_index(block / grid[axis]);
  }
  place[0] = known_below(builder, block, grid[0]);
  return place;
}

void for_each_element(loop::Builder& builder, const Shape& shape, const std::function<void(const Shape&)>& body) {
  builder.launch(ceil_div(product(shape), kBlockThreads), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    if_below(builder, block * kBlockThreads + thread, product(shape),
             [&](const Dim& number) { body(unflatten(number, shape)); });
  });
}

bool is_contiguous(Kernel& kernel, graph::Value value, int axis) {
  Shape index(value.rank(), 0);
  const Dim first = kernel.locate(value, index).second;
  index[axis < 0 ? axis + value.rank() : axis] = 1;
  return kernel.locate(value, index).second - first == 1;
}

Team::Team(loop::Builder& builder, const Dim& thread, int size, Neighbours neighbours)
    : Team(builder, thread, size, neighbours, kBlockThreads, false) {}

Team::Team(Kernel& kernel, const Dim& thread, int size, Neighbours neighbours, int threads)
    : Team(kernel.builder(), thread, size, neighbours, threads, kernel.target().gpu.has_warps()) {}

Team::Team(loop::Builder& builder, const Dim& thread, int size, Neighbours neighbours, int threads, bool has_warps)
    : builder_(builder),
      size_(size),
      neighbours_(neighbours),
      threads_(threads),
      has_warps_(has_warps),
      number_(known_below(builder, neighbours == Neighbours::members ? thread / size : thread % (threads / size),
                          threads / size)),
      member_(
          known_below(builder, neighbours == Neighbours::members ? thread % size : thread / (threads / size), size)) {}

Dim Team::slot_of(const Dim& member) const {
  return neighbours_ == Neighbours::members ? number_ * size_ + member : member * (threads_ / size_) + number_;
}

PrimExpr Team::slots_for(ElementType dtype) {
  PrimExpr& slots = slots_[dtype];
  if (!slots) slots = builder_.array(dtype, threads_, loop::LocalArray::Scope::block);
  return slots;
}

/// Each warp adds up its members by shuffles, and then everyone gathers the totals of the team's warps.
PrimExpr Team::reduce_in_warps(graph::Reduction kind, const PrimExpr& own) {
  PrimExpr total = builder_.let(own);
  for (int flipped = std::min(size_, kWarpThreads) / 2; flipped > 0; flipped /= 2)
    total = builder_.let(combine(kind, total, exchange_in_warp(builder_, total, flipped)), "total");
  if (size_ <= kWarpThreads) return total;
  const int warps = size_ / kWarpThreads;
  const PrimExpr slots = slots_for(own.type().element);
  // Other threads may still be reading the previous total.
  builder_.barrier();
  builder_.store(slots, number_ * warps + member_ / kWarpThreads, total, loop::equal(member_ % kWarpThreads, Dim(0)));
  builder_.barrier();
  total = builder_.let(loop::load(slots, number_ * warps));
  for (int warp = 1; warp < warps; ++warp)
    total = builder_.let(combine(kind, total, loop::load(slots, number_ * warps + warp)), "total");
  return total;
}

void Team::for_each(const Dim& count, const std::function<void(const Dim&)>& body) const {
  builder_.for_each("round", ceil_div(count, size_),
                    [&](const Dim& round) { if_below(builder_, round * size_ + member_, count, body); });
}

PrimExpr Team::reduce(graph::Reduction kind, ElementType dtype, const Dim& count,
                      const std::function<PrimExpr(const Dim&)>& term) {
  const PrimExpr own = builder_.mutable_variable(identity_of(kind, {dtype}), "total");
  for_each(count, [&](const Dim& index) { builder_.assign(own, combine(kind, own, term(index))); });
  return reduce(kind, own);
}

/// Sixteen members gather the others' values, and then everyone gathers those.
PrimExpr Team::reduce(graph::Reduction kind, const PrimExpr& own) {
  if (has_warps_ && neighbours_ == Neighbours::members) return reduce_in_warps(kind, own);
  const int gatherers = std::min(size_, 16);
  const PrimExpr slots = slots_for(own.type().element);
  const auto gather = [&](const Dim& first, int count, int stride) {
    PrimExpr total = builder_.mutable_variable(loop::load(slots, slot_of(first)), "total");
    builder_.for_range("other", 1, count, [&](const Dim& other) {
      builder_.assign(total, combine(kind, total, loop::load(slots, slot_of(first + other * stride))));
    });
    return total;
  };
  // Other threads may still be reading the previous total.
  builder_.barrier();
  builder_.store(slots, slot_of(member_), own);
  builder_.barrier();
  if (size_ > gatherers) {
    if_below(builder_, member_, gatherers, [&](const Dim& member) {
      builder_.store(slots, slot_of(member), gather(member, size_ / gatherers, gatherers));
    });
    builder_.barrier();
  }
  return builder_.let(gather(0, gatherers, 1));
}

int team_size_for(std::int64_t length) {
  constexpr int kElementsEach = 4;
  return static_cast<int>(std::bit_ceil(std::clamp<std::uint64_t>(length / kElementsEach, 16, kBlockThreads)));
}

}  // namespace planish::kernels::gpu
