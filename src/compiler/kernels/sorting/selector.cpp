#include "compiler/kernels/sorting/selector.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

PrimExpr key_vector(const Dim& number) { return loop::ramp(number * kKeyLanes, 1, kKeyLanes); }

/// The groups whose minima give the bound, in vectors.
Dim group_vectors(const Dim& k) { return ceil_div(2 * k, kKeyLanes); }

PrimExpr count_bits(const PrimExpr& bits) {
  return loop::cast(loop::intrinsic("llvm.ctpop", bits.type(), {bits}), ElementType::i64);
}

/// `bits` must not be zero.
PrimExpr lowest_bit(const PrimExpr& bits) {
  return loop::cast(loop::intrinsic("llvm.cttz", bits.type(), {bits, loop::boolean(true)}), ElementType::i64);
}

}  // namespace

KeySelector::KeySelector(Kernel& kernel, const TaskScratch& scratch, ElementType key_type, const Dim& length)
    : KernelWriter(kernel),
      vector_type_{key_type, kKeyLanes},
      length_(builder_.let_index(length, "length")),
      sorter_(kernel, scratch, key_type, length),
      minima_(scratch(key_type, length + kKeyLanes)) {}

void KeySelector::take_all(const ReadKeys& read) const {
  for_each_vector(builder_, length_, kKeyLanes, [&](const Dim& first, const Lanes& lanes) {
    const PrimExpr places = loop::ramp(first, 1, kKeyLanes);
    builder_.store(sorter_.items().keys, places, read(first, lanes.mask()));
    builder_.store(sorter_.items().positions, places, places);
  });
}

void KeySelector::find_minima(const ReadKeys& read, const Dim& depth, const Dim& blocks) const {
  builder_.for_each("block", blocks, [&](const Dim& block) {
    const PrimExpr least = builder_.mutable_variable(last_key(vector_type_), "least");
    builder_.for_range("vector", block * depth, min((block + 1) * depth, length_ / kKeyLanes), [&](const Dim& vector) {
      builder_.assign(least, loop::minimum(least, read(vector * kKeyLanes, {})));
    });
    builder_.store(minima_, key_vector(block), least);
  });
}

PrimExpr KeySelector::find_bound(const Dim& blocks, const Dim& k, const PrimExpr& ceiling) const {
  const Dim vectors = builder_.let_index(min(group_vectors(k), blocks), "groups");
  const PrimExpr eligible = builder_.mutable_variable(Dim(0), "eligible");
  builder_.for_each("vector", vectors, [&](const Dim& vector) {
    const PrimExpr least = builder_.mutable_variable(last_key(vector_type_), "least");
    builder_.for_each("block", ceil_div(blocks - vector, group_vectors(k)), [&](const Dim& i) {
      builder_.assign(least, loop::minimum(least, loop::load(minima_, key_vector(i * group_vectors(k) + vector))));
    });
    builder_.store(sorter_.items().keys, key_vector(vector), least);
    builder_.assign(eligible, eligible + count_bits(lane_bits(loop::logical_not(loop::less(ceiling, least)))));
  });
  const PrimExpr bound = builder_.mutable_variable(ceiling, "bound");
  builder_.branch(loop::less(k - 1, eligible),
                  [&] { builder_.assign(bound, loop::load(sorter_.sort(vectors * kKeyLanes, false).keys, k - 1)); });
  return builder_.let(loop::splat(bound, kKeyLanes), "bound");
}

Dim KeySelector::take_least(const ReadKeys& read, const Dim& k, const PrimExpr& ceiling) const {
  // Deep blocks make the minima few. A block's best elements may all be neighbours, so it must not be too deep, and
  // each group should have several blocks.
  constexpr std::int64_t kDeepestBlock = 8;
  constexpr std::int64_t kBlocksInGroup = 4;
  const Dim whole = length_ / kKeyLanes;
  const Dim depth =
      builder_.let_index(max(min(whole / (kBlocksInGroup * max(group_vectors(k), 1)), kDeepestBlock), 1), "depth");
  const Dim blocks = builder_.let_index(ceil_div(whole, depth), "blocks");
  find_minima(read, depth, blocks);
  const PrimExpr bound = find_bound(blocks, k, ceiling);

  const KeyedItems& items = sorter_.items();
  const PrimExpr count = builder_.mutable_variable(Dim(0), "count");
  // Once there are k items, a later one that equals the bound would come after them all.
  const auto passing_lanes = [&](const PrimExpr& keys) {
    const PrimExpr ties = loop::select(loop::less(count, k), lane_bits(loop::equal(keys, bound)),
                                       loop::integer_literal({ElementType::u16}, 0));
    return lane_bits(loop::less(keys, bound)) | ties;
  };
  const auto append = [&](const Dim& first, const PrimExpr& mask) {
    const PrimExpr keys = read(first, mask);
    // The unused vector after the minima holds the keys while their lanes are picked.
    const PrimExpr spare = builder_.let(loop::address(minima_, blocks * kKeyLanes));
    builder_.store(spare, key_vector(0), keys);
    const PrimExpr passing = mask ? passing_lanes(keys) & lane_bits(mask) : passing_lanes(keys);
    const PrimExpr rest = builder_.mutable_variable(loop::cast(passing, ElementType::u32), "rest");
    builder_.for_each("item", as_index(builder_, count_bits(rest)), [&](const Dim&) {
      const PrimExpr lane = builder_.let(lowest_bit(rest));
      builder_.store(items.keys, count, loop::load(spare, lane));
      builder_.store(items.positions, count, lane + first);
      builder_.assign(count, count + Dim(1));
      builder_.assign(rest, rest & (rest - loop::integer_literal(rest.type(), 1)));
    });
  };
  builder_.for_each("block", blocks, [&](const Dim& block) {
    const PrimExpr least = builder_.let(loop::load(minima_, key_vector(block)));
    builder_.branch(loop::cast(passing_lanes(least), ElementType::boolean), [&] {
      builder_.for_range("vector", block * depth, min((block + 1) * depth, whole),
                         [&](const Dim& vector) { append(vector * kKeyLanes, {}); });
    });
  });
  const Lanes tail{kKeyLanes, length_ % kKeyLanes};
  builder_.branch(loop::less(Dim(0), tail.active), [&] { append(whole * kKeyLanes, tail.mask()); });
  return min(as_index(builder_, count), length_);
}

}  // namespace planish::kernels
