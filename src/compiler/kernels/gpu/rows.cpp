// A team of threads for each row: alone, or between the two products of attention.
#include "compiler/kernels/rows.h"

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/tile.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::Expr;

class TeamRow final : public RowProgram {
 public:
  /// A team beyond the last row must still meet the others at the barriers. It repeats a row, and stores nothing.
  TeamRow(Kernel& kernel, Team& team, const Dim& row, Expr stores)
      : RowProgram(kernel, row, 0), team_(team), stores_(std::move(stores)) {}

 protected:
  Expr reduce(const graph::Node& reduction) override {
    const Value term = reduction.inputs[0];
    return team_.reduce(reduction.get(graph::kReductionAttr), term.dtype(), term.dim(-1), [&](const Dim& column) {
      return Evaluator(kernel_, kernel_.builder()).read(term, index_of(term, column));
    });
  }

  void for_each_column(const Dim& length, const std::function<void(const Dim&, const Lanes&)>& body) override {
    kernel_.builder().branch(stores_, [&] { team_.for_each(length, [&](const Dim& column) { body(column, {}); }); });
  }

 private:
  Team& team_;
  Expr stores_;
};

constexpr int kQueries = 16;

Shape batch_of(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

/// A block's rows of one of attention's products.
void multiply_rows(Kernel& kernel, const Dim& thread, const Lines& left, const Dim& first_row, Value right,
                   const Shape& batch, const Drain& drain) {
  constexpr int kAcross = kBlockThreads / kQueries;
  const Dim columns = right.dim(-1);
  const int each = provably_at_most(columns, kAcross) ? 1 : provably_at_most(columns, 2 * kAcross) ? 2 : 4;
  const Tiling tiling{kQueries, kAcross * each, 32, 1, each};
  kernel.builder().for_each("tile", ceil_div(columns, tiling.columns), [&](const Dim& number) {
    multiply(kernel, thread,
             {tiling, DType::f32, right.dim(-2), left, lines_of(kernel, right, batch, -2), first_row,
              number * tiling.columns},
             drain);
  });
}

}  // namespace

std::string generate_rows(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value result = kernel.result();
  const Dim rows = product(result.shape(), 0, result.rank() - 1);
  std::int64_t length = 1;
  for (const graph::Node* node : kernel.group().row_wise) {
    if (node->op->kind == graph::OpKind::reduction) length = kernel.plentiful(node->inputs[0].dim(-1));
  }
  const int size = team_size_for(length);
  const int teams = kBlockThreads / size;
  builder.launch(ceil_div(rows, teams), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    Team team(builder, thread, size);
    const Dim row = block * teams + team.number();
    TeamRow(kernel, team, builder.let_index(min(row, rows - 1), "row"), loop::less(row, rows))
        .compute(result, [&](Evaluator& evaluator, const Shape& index, const Expr& value) {
          evaluator.store(kernel.output().pointer, kernel.output().at(index), value);
        });
  });
  return fmt::format("rows, teams of {}", size);
}

/// A row may have any length, so the scores wait in the device's memory, where the block finds them in its cache.
std::string generate_attention(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const graph::Node& scoring = *kernel.group().scores;
  const graph::Node& weighting = *kernel.anchor();
  const Value scores = scoring.output();
  const Dim& rows = scores.dim(-2);
  const Dim& length = scores.dim(-1);
  const Expr all = kernel.scratch(scores.type());
  const Shape grid{builder.let_index(product(batch_of(scores))), builder.let_index(ceil_div(rows, kQueries))};
  builder.launch(product(grid), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    const Shape place = split_block(builder, block, grid);
    const Dim first = place[1] * kQueries;
    const Expr matrix = builder.let(loop::address(all, place[0] * rows * length), "scores");
    const Shape batch = split_number(builder, place[0], batch_of(scores));
    multiply_rows(
        kernel, thread, lines_of(kernel, scoring.inputs[0], batch, -1), first, scoring.inputs[1], batch,
        [&](const Dim& row, const Dim& column, const Expr& sum) { builder.store(matrix, row * length + column, sum); });
    builder.barrier(true);

    Team team(builder, thread, kBlockThreads / kQueries);
    const Dim own = builder.let_index(min(first + team.number(), rows - 1), "row");
    kernel.substitutes[scores] = [&](Evaluator& evaluator, const Shape& index) {
      return evaluator.load(matrix, own * length + index.back());
    };
    TeamRow(kernel, team, place[0] * rows + own, loop::less(first + team.number(), rows))
        .compute(weighting.inputs[0], [&](Evaluator& evaluator, const Shape& index, const Expr& weight) {
          evaluator.store(matrix, own * length + index.back(), weight);
        });
    kernel.substitutes.clear();
    builder.barrier(true);

    const Lines weights{
        rows, true, [&](const Dim& row) { return Shape{builder.let_index(row * length)}; },
        [&](Evaluator& evaluator, const Shape& start, const Dim& k) { return evaluator.load(matrix, start[0] + k); }};
    const Shape result_batch = split_number(builder, place[0], batch_of(weighting.output()));
    multiply_rows(kernel, thread, weights, first, weighting.inputs[1], result_batch,
                  [&](const Dim& row, const Dim& column, const Expr& sum) {
                    Shape index = result_batch;
                    index.insert(index.end(), {row, column});
                    Evaluator(kernel, builder).finish_anchor(index, sum, {});
                  });
  });
  return fmt::format("attention, blocks of {}", kQueries);
}

}  // namespace planish::kernels::gpu
