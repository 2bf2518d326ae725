// What the attention kernels of a GPU share. attention.cpp chooses among them.
#pragma once

#include "compiler/kernels/attention/access.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu {

/// True if `generate_decoding_attention` takes these operands: a paged KV cache with heads of a fixed, usual size.
bool suits_decoding_attention(const AttentionAccess& access);
/// Attention for queries that share their keys with few others. It streams the cache, and splits long sequences.
void generate_decoding_attention(const AttentionAccess& access);

/// True if `generate_tiled_attention` takes these operands: heads of a fixed size that fit shared memory.
bool suits_tiled_attention(const AttentionAccess& access);
/// Attention for many queries, a block of which shares each tile of keys. Returns the name of the algorithm.
std::string generate_tiled_attention(const AttentionAccess& access);

/// The base of the classes that write a part of an attention kernel.
class AttentionWriter : protected KernelWriter {
 protected:
  /// The state of a row's online softmax, in one member of the row's team.
  struct RunningSoftmax {
    loop::PrimExpr highest;  ///< The highest score so far, which is the same in all members.
    loop::PrimExpr total;    ///< The sum of this member's weights, relative to `highest`.
  };

  explicit AttentionWriter(const AttentionAccess& access) : KernelWriter(access.kernel()), access_(access) {}

  RunningSoftmax start_softmax() const;
  /// Replaces this member's next `scores` with their weights. Returns the factor by which earlier sums shrink.
  loop::PrimExpr advance(const RunningSoftmax& softmax, Team& team, std::vector<loop::PrimExpr>& scores) const;
  /// The score of the row at `index` for the key at `first` + `key`, or minus infinity unless `key` is in `seen`.
  loop::PrimExpr score_of(const Shape& index, const Dim& first, const Dim& key, const KeyRange& seen,
                          const loop::PrimExpr& product) const;
  /// The part of `range` among the `count` positions from `first`, counted from there.
  KeyRange within(const KeyRange& range, const Dim& first, int count) const;
  /// The entry of the batch or the page that holds a position of a sequence, and its place there.
  Shape locate(const Dim& sequence, const KeyRange& stored, const Dim& position) const;
  /// Reads keys or values that may come in two parts.
  loop::PrimExpr read_parts(graph::Value past, graph::Value rest, Shape index, const Lanes& lanes = {}) const;
  loop::PrimExpr widened(const loop::PrimExpr& stored) const;
  loop::PrimExpr shared_floats(std::int64_t count) const;

  static loop::PrimExpr contains(const KeyRange& range, const Dim& key);
  static loop::PrimExpr lane(const loop::PrimExpr& vector, int number);
  static loop::PrimExpr as_vector(const std::vector<loop::PrimExpr>& scalars);
  /// The index of `count` neighbouring elements.
  static loop::PrimExpr run_at(const Dim& first, int count);

  const AttentionAccess& access_;
};

}  // namespace planish::kernels::gpu
