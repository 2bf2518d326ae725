// A product, work on its rows, and a product with those. A task takes a block of rows through all three, so the scores
// never leave the cache.
#include <numeric>

#include "compiler/kernels/attention/softmax.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/tile_shape.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/rows.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Node;
using graph::Value;
using loop::Expr;

namespace {

Shape batch_of(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

/// One of the two products. Its right operand is copied into whole panels first, whatever view it is.
class PackedProduct {
 public:
  PackedProduct(Kernel& kernel, const Node& product, std::int64_t rows)
      : kernel_(kernel),
        builder_(kernel.builder()),
        result_(product.output()),
        right_(product.inputs[1]),
        tile_(choose_tile(kernel.target(), {rows, kernel.typical(right_.dim(-1)), kernel.typical(right_.dim(-2))})),
        width_(tile_.vectors * kernel.lanes()),
        panels_(ceil_div(right_.dim(-1), width_)),
        packed_(kernel.scratch(planish::product(batch_of(right_)) * panels_ * panel_floats())) {}

  int tile_rows() const { return tile_.rows; }
  Dim padded_columns() const { return panels_ * width_; }
  Shape batch_index(const Dim& number) const { return split_number(builder_, number, batch_of(result_)); }

  void pack(const Dim& matrix) const {
    const Shape batch = split_number(builder_, matrix, batch_of(right_));
    builder_.for_each("panel", panels_, [&](const Dim& panel) {
      const Expr start = builder_.let(loop::address(packed_, (matrix * panels_ + panel) * panel_floats()));
      const auto copy = [&](const Dim& columns) {
        builder_.for_each("k", right_.dim(-2), [&](const Dim& k) {
          for (std::int64_t column = 0; column < width_; column += kernel_.lanes()) {
            const Lanes lanes{kernel_.lanes(), columns - column};
            Shape index = batch;
            index.insert(index.end(), {k, panel * width_ + column + lanes.lane()});
            builder_.store(start, loop::ramp(k * width_ + column, 1, lanes.width),
                           Evaluator(kernel_, builder_, lanes).read(right_, index));
          }
        });
      };
      const Dim rest = right_.dim(-1) - panel * width_;
      builder_.branch(loop::less(rest, Dim(width_)), [&] { copy(builder_.let_index(rest)); }, [&] { copy(width_); });
    });
  }

  Dim matrices() const { return product(batch_of(right_)); }

  using RowStart = std::function<Expr(const Dim& row)>;
  using Drain = std::function<void(const Dim& row, const Dim& column, const Expr& sums, Evaluator&)>;
  /// Multiplies `count` rows from `first`, which is a multiple of the tile's height.
  void multiply(const Shape& batch, const Dim& first, std::int64_t count, const RowStart& left, const Dim& stride,
                const Drain& drain) const {
    const Shape own = batch_of(right_);
    const Dim matrix = builder_.let_index(dot(ops::broadcast_index(own, batch), dense_strides(own)));
    const Dim rows = result_.dim(-2);
    builder_.for_each("panel", panels_, [&](const Dim& number) {
      const Panel panel{builder_.let(loop::address(packed_, (matrix * panels_ + number) * panel_floats())), width_,
                        width_, true};
      builder_.for_range("tile", first / tile_.rows, min((first + count) / tile_.rows, ceil_div(rows, tile_.rows)),
                         [&](const Dim& place) {
                           with_tile_rows(builder_, place, rows, tile_.rows, [&](const Dim& first_row, int height) {
                             std::vector<Expr> starts(height);
                             for (int row = 0; row < height; ++row)
                               starts[row] = builder_.let(left(first_row + row), "row");
                             Tile tile(builder_, kernel_.target(), height, width_);
                             tile.accumulate(starts, {{right_.dim(-2)}, {stride}}, panel, {});
                             Evaluator evaluator(kernel_, builder_);
                             tile.drain([&](int row, std::int64_t column, const Expr& sums, const Lanes&) {
                               drain(first_row + row, number * width_ + column, sums, evaluator);
                             });
                           });
                         });
    });
  }

 private:
  Dim panel_floats() const { return right_.dim(-2) * width_; }

  Kernel& kernel_;
  loop::Builder& builder_;
  Value result_;
  Value right_;
  TileShape tile_;
  int width_;
  Dim panels_;
  Expr packed_;
};

Shape with_matrix_index(Shape batch, const Dim& row, const Dim& column) {
  batch.insert(batch.end(), {row, column});
  return batch;
}

}  // namespace

std::string generate_attention(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Node& scoring = *kernel.group().scores;
  const Node& weighting = *kernel.anchor();
  const Value queries = scoring.inputs[0];
  const View query_view = kernel.operand(queries, Kernel::Need::any_strides);
  const Dim rows = scoring.output().dim(-2);
  const PackedProduct keys(kernel, scoring, kernel.plentiful(rows));
  const PackedProduct values(kernel, weighting, kernel.plentiful(rows));
  builder.for_threads("matrix", keys.matrices() + values.matrices(), [&](const Dim& matrix, const Dim& /*worker*/) {
    builder.branch(
        loop::less(matrix, keys.matrices()), [&] { keys.pack(matrix); },
        [&] { values.pack(matrix - keys.matrices()); });
  });

  const std::int64_t block =
      round_up(kernel.choose(kQueryBlockKnob, 24, {48, 96, 12}), std::lcm(keys.tile_rows(), values.tile_rows()));
  const Dim blocks = ceil_div(rows, block);
  const Value logits = kernel.options().exact ? Value() : operand_of_softmax(kernel, weighting.inputs[0]);
  builder.for_threads("task", product(batch_of(scoring.output())) * blocks, [&](const Dim& task, const Dim& worker) {
    const Dim matrix = builder.let_index(task / blocks, "matrix");
    const Dim first = builder.let_index(task % blocks, "block") * block;
    // An odd number of cache lines, so that the rows of a tile fall into different sets.
    constexpr std::int64_t kLine = kCacheLineBytes / 4;
    const Dim pitch = round_up(keys.padded_columns() + softmax_margin(kernel), 2 * kLine) + kLine;
    const Expr scores = kernel.scratch(block * pitch, worker);
    const auto score_row = [&](const Dim& row) { return loop::address(scores, (row - first) * pitch); };

    const Shape batch = keys.batch_index(matrix);
    const auto query_row = [&](const Dim& row) {
      return query_view.address(ops::broadcast_index(queries.shape(), with_matrix_index(batch, row, 0)));
    };
    keys.multiply(batch, first, block, query_row, query_view.strides.back(),
                  [&](const Dim& row, const Dim& column, const Expr& sums, Evaluator&) {
                    builder.store(score_row(row), loop::ramp(column, 1, kernel.lanes()), sums);
                  });

    const auto compute_row = [&](const Dim& row, Value result) {
      if (result == scoring.output()) return;
      const Expr start = builder.let(score_row(row), "scores");
      kernel.substitutes[scoring.output()] = [&](Evaluator& evaluator, const Shape& index) {
        return evaluator.load(start, index.back());
      };
      RowProgram(kernel, matrix * rows + row, worker)
          .compute(result, [&](Evaluator& evaluator, const Shape& index, const Expr& weights) {
            evaluator.store(start, index.back(), weights);
          });
      kernel.substitutes.clear();
    };
    const Dim end = min(first + block, rows);
    builder.for_range("row", first, end,
                      [&](const Dim& row) { compute_row(row, logits ? logits : weighting.inputs[0]); });
    // Each pass goes over all the rows, so that one's sum across lanes overlaps the next one's work.
    const Expr factors = logits ? kernel.scratch(block, worker) : Expr();
    const Dim length = scoring.output().dim(-1);
    if (logits) {
      builder.for_range("row", first, end, [&](const Dim& row) {
        builder.store(factors, row - first, largest_of_row(kernel, score_row(row), length));
      });
      builder.for_range("row", first, end, [&](const Dim& row) {
        const Expr total = exponentiate_row(kernel, score_row(row), length, loop::load(factors, row - first));
        builder.store(factors, row - first,
                      loop::select(loop::less(Dim(0), length), loop::real(1) / total, loop::real(0)));
      });
    }

    const Shape result_batch = values.batch_index(matrix);
    values.multiply(result_batch, first, block, score_row, 1,
                    [&](const Dim& row, const Dim& column, const Expr& sums, Evaluator& epilogue) {
                      epilogue.finish_anchor(with_matrix_index(result_batch, row, column),
                                             logits ? sums * loop::load(factors, row - first) : sums,
                                             {kernel.lanes(), weighting.output().dim(-1) - column});
                    });
  });
  return fmt::format("attention, blocks of {}", block);
}

}  // namespace planish::kernels
