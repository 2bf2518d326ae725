// Paired products, which pass the FMA peak on CPUs whose adders have pipes of their own. Winograd's identity of 1968
// trades a multiplication for two additions:
//
//     a0*b0 + a1*b1 = (a0 + b1)*(a1 + b0) - a0*a1 - b0*b1
//
// The last two terms belong to one row and to one column, so they are summed once for each. Every other pair subtracts
// in place of adding, which keeps those sums small after a ReLU. The error follows the norms of a row and a column, and
// not each result's own terms. A tile therefore multiplies plainly wherever that would matter: packing decides so for
// columns (balance.h), and each run for rows. docs/performance.md has the reasons.
#pragma once

#include "compiler/kernels/gemm/balance.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {

/// The depth of a paired product is a multiple of this: one pair that adds and one that subtracts.
constexpr std::int64_t kPairedDepthStep = 4;

/// Returns whether a matmul or a convolution may be paired, if its left operand lies in contiguous runs of
/// `run_length` numbers.
bool may_pair(const graph::Node& product, const KernelOptions& options, std::int64_t run_length);

/// The products with one matrix of balanced weights.
class PairedProduct : KernelWriter {
 public:
  /// Gives the address of each row's numbers in one of the runs that make up the depth.
  using RunStarts = std::function<std::vector<loop::PrimExpr>(const Dim& run)>;

  /// The floats that `prepare` notes for each row.
  static constexpr std::int64_t kNotesPerRow = 2;

  /// `factors` are the matrix's, as `BalanceLayout` lays them out. `notes` has room for those of `rows` rows.
  PairedProduct(Kernel& kernel, loop::PrimExpr factors, std::int64_t depth, std::int64_t columns, loop::PrimExpr notes,
                std::int64_t rows);

  /// Balances up to eight rows against the weights, writes them to `prepared`, and notes their factors and terms as
  /// those of the rows from `first_row` on. A row may be prepared in its own place.
  void prepare(std::int64_t runs, const RunStarts& starts, const std::vector<loop::PrimExpr>& prepared,
               const Dim& first_row) const;

  /// Fills a new tile with the product of prepared rows, which have these `numbers`, and the panel that starts at
  /// `first_column`.
  void multiply(Tile& tile, const std::vector<loop::PrimExpr>& prepared, const Shape& numbers, const Panel& panel,
                const Dim& first_column, const Lookahead& lookahead) const;

 private:
  /// Vectors with a row in each lane.
  struct RowSums {
    loop::PrimExpr squares;
    loop::PrimExpr magnitudes;
    loop::PrimExpr terms;
  };
  /// Gets each row's vector of numbers, the factors of the weights' rows that they meet, and their place in the depth.
  using VectorBody = std::function<void(const std::vector<loop::PrimExpr>& values, const loop::PrimExpr& factors,
                                        const loop::PrimExpr& place, const Lanes& lanes)>;

  void for_each_vector_of(std::int64_t runs, const RunStarts& starts, const VectorBody& body) const;
  RowSums measure(std::int64_t runs, const RunStarts& starts, std::size_t rows) const;
  loop::PrimExpr note(const RowSums& sums, const Dim& first_row, std::int64_t rows) const;

  loop::PrimExpr factors_;
  BalanceLayout layout_;
  std::int64_t depth_;
  loop::PrimExpr row_terms_;  ///< Minus each row's term, or NaN if it must be multiplied plainly.
  loop::PrimExpr row_factors_;
};

}  // namespace planish::kernels
