// Finding the few least keys of a long row without sorting it.
#pragma once

#include "compiler/kernels/sorting/sorter.h"

namespace planish::kernels {

/// Hands a sorter the items of a row that may be among the k least, in the order of their positions.
///
/// One pass over the row finds the least key of each lane in each block of vectors. These minima are folded into about
/// 2k groups, and the k-th least of the groups' minima is a bound that k items meet for certain. Few more do, whether
/// the row is in random order, sorted either way, or constant. Only the blocks with such an item are read again.
class KeySelector : KernelWriter {
 public:
  /// Gives the keys of `kKeyLanes` elements from `first` on. A lane that `mask` turns off must read no memory.
  using ReadKeys = std::function<loop::PrimExpr(const Dim& first, const loop::PrimExpr& mask)>;

  KeySelector(Kernel& kernel, const TaskScratch& scratch, ElementType key_type, const Dim& length);

  const KeySorter& sorter() const { return sorter_; }
  /// Hands over the whole row.
  void take_all(const ReadKeys& read) const;
  /// Returns the number of items, none of which has a key above `ceiling`. If there are fewer than `k`, which must be
  /// positive, the row has no other such item.
  Dim take_least(const ReadKeys& read, const Dim& k, const loop::PrimExpr& ceiling) const;

 private:
  void find_minima(const ReadKeys& read, const Dim& depth, const Dim& blocks) const;
  loop::PrimExpr find_bound(const Dim& blocks, const Dim& k, const loop::PrimExpr& ceiling) const;

  loop::Type vector_type_;
  Dim length_;
  KeySorter sorter_;
  loop::PrimExpr minima_;  ///< A vector for each block.
};

}  // namespace planish::kernels
