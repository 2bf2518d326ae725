// The two products of tiled attention, Q K^T and P V, on a tile of keys and values in shared memory.
#pragma once

#include <array>
#include <memory>

#include "compiler/kernels/gpu/attention.h"

namespace planish::kernels::gpu {

/// The sizes of a block of tiled attention. A team of four threads owns two rows, which are eight apart, as in the
/// fragments of tensor cores. Its members take turns at runs of the rows' keys, and at runs of their columns.
struct AttentionTiling {
  static constexpr int kTeam = 4;
  static constexpr int kRowsApart = 8;
  /// The depth and the width are padded with zeros to a multiple of this.
  static constexpr int kStep = 16;

  bool on_tensor_cores;
  bool is_paged;  ///< A tile of keys is then [depth, keys], as a page is, and otherwise [keys, depth].
  int rows;
  int keys;
  int depth;
  int width;

  int threads() const { return rows / 2 * kTeam; }
  ElementType staged_type() const { return on_tensor_cores ? ElementType::f16 : ElementType::f32; }
  int key_run() const { return on_tensor_cores ? 2 : is_paged ? 4 : 1; }
  int column_run() const { return on_tensor_cores ? 2 : 4; }
  /// The distance between the rows of a tile. The padding spreads them over the banks.
  static int pitch(int length, ElementType dtype) { return length + loop::kWidestAccess / size_of(dtype); }
  int key_pitch() const { return pitch(is_paged ? keys : depth, staged_type()); }
  int value_pitch() const { return pitch(width, staged_type()); }
  int query_pitch() const { return pitch(depth, ElementType::f32); }
  int weight_pitch() const { return pitch(keys, ElementType::f32); }
  int key_elements() const { return (is_paged ? depth : keys) * key_pitch(); }
  int value_elements() const { return keys * value_pitch(); }
};

/// What a thread knows of its block.
struct AttentionTile {
  AttentionTiling tiling;
  Dim thread;
  Dim member;
  std::array<Dim, 2> rows;  ///< This thread's, counted in the block.
  /// The batch, head and query of a row of the block. Rows beyond the last repeat it.
  std::function<Shape(const Dim& row)> index_of;
  // Arrays of the block.
  loop::PrimExpr keys;
  loop::PrimExpr values;
  loop::PrimExpr weights;
};

/// A thread's share of two rows: a vector for each of its runs, with the first row's numbers and then the second's.
using RowRuns = std::vector<loop::PrimExpr>;

class AttentionProducts : protected AttentionWriter {
 public:
  /// Reads the block's queries. A barrier must follow.
  static std::unique_ptr<AttentionProducts> create(const AttentionAccess& access, const AttentionTile& tile,
                                                   Team& team);
  virtual ~AttentionProducts() = default;

  /// Returns the products of this thread's rows with its keys.
  virtual RowRuns multiply_keys() const = 0;
  /// Adds the weighted values to `sums`. Unless all values `are_finite`, a weight of zero cannot hide one, so each row
  /// then skips the keys outside its range in `seen`. The whole block must call it, with the same `are_finite`.
  virtual void add_values(const RowRuns& weights, const RowRuns& sums, const std::array<KeyRange, 2>& seen,
                          const loop::PrimExpr& are_finite) const = 0;
  /// The factor by which the sums are too large.
  virtual double scale() const { return 1; }

 protected:
  AttentionProducts(const AttentionAccess& access, const AttentionTile& tile)
      : AttentionWriter(access), tile_(tile), tiling_(tile.tiling) {}

  RowRuns zero_products() const;
  /// Puts the weights in shared memory, and waits for the other threads.
  void share(const RowRuns& weights) const;
  /// This thread's run number `run` of the value of `key`, in f32, once for each row.
  loop::PrimExpr value_run(const Dim& key, int run) const;
  void add_seen_values(const RowRuns& sums, const std::array<KeyRange, 2>& seen) const;

  /// A vector with `count` lanes of `first`, and then as many of `second`.
  static loop::PrimExpr for_rows(const loop::PrimExpr& first, const loop::PrimExpr& second, int count);
  static loop::PrimExpr twice(const loop::PrimExpr& run);
  static loop::PrimExpr of_row(const loop::PrimExpr& both, int row);

  const AttentionTile& tile_;
  const AttentionTiling& tiling_;
};

}  // namespace planish::kernels::gpu
