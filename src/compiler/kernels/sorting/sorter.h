// Stable sorting of integer keys, each with the position that it came from.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {

/// The keys in a vector. The number is the same on every CPU, so that a vector of conditions is a 16-bit integer.
constexpr int kKeyLanes = 16;

/// i32, or i64 for elements of 64 bits.
ElementType key_type_of(ElementType dtype);
/// Signed integers that ascend as the elements `x` do, or as they descend. Both zeros have one key, and NaN is the
/// greatest element.
loop::PrimExpr sort_keys(loop::Builder& builder, const loop::PrimExpr& x, bool is_descending);
/// The greatest number of a type of keys.
loop::PrimExpr last_key(loop::Type type);
/// A bit for each of `kKeyLanes` conditions, as a u16.
loop::PrimExpr lane_bits(const loop::PrimExpr& conditions);
loop::PrimExpr any_lane(const loop::PrimExpr& conditions);

/// Gives scratch memory that no other task uses at the same time.
using TaskScratch = std::function<loop::PrimExpr(ElementType dtype, const Dim& count)>;
/// Shares out `tasks` among the threads. Scratch memory is set aside for no more threads than there are tasks, since a
/// single long row needs a lot.
void for_each_task(Kernel& kernel, const Dim& tasks,
                   const std::function<void(const Dim& task, const TaskScratch& scratch)>& body);

struct KeyedItems {
  loop::PrimExpr keys;
  loop::PrimExpr positions;  ///< i64
};

/// Sorts few items by counting those that precede each, a vector at a time, and many by a radix sort. Neither has a
/// branch that depends on a key, or a worst case.
class KeySorter : KernelWriter {
 public:
  /// There is room for `capacity` items, rounded up to whole vectors.
  KeySorter(Kernel& kernel, const TaskScratch& scratch, ElementType key_type, const Dim& capacity);

  /// Where to put the items that `sort` takes.
  const KeyedItems& items() const { return items_; }
  /// Returns where the sorted items are. Equal keys keep their order.
  KeyedItems sort(const Dim& count, bool moves_positions = true) const;

 private:
  /// The items go back and forth between two halves of the memory.
  KeyedItems half(const loop::PrimExpr& number) const;
  void sort_by_counting(const Dim& count, bool moves_positions) const;
  /// Sets the variable `holder` to the half in which the items end up.
  void sort_by_digits(const Dim& count, bool moves_positions, const loop::PrimExpr& holder) const;
  void move(const KeyedItems& from, const Dim& source, const KeyedItems& to, const loop::PrimExpr& place,
            bool moves_positions) const;

  ElementType key_type_;
  Dim half_size_;
  KeyedItems items_;
  loop::PrimExpr ranks_;
  loop::PrimExpr buckets_;
};

}  // namespace planish::kernels
