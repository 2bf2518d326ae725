// A team of threads for each row.
#include "compiler/kernels/rows.h"

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

class TeamRow final : public RowProgram {
 public:
  /// A team beyond the last row must still meet the others at the barriers. It repeats a row, and stores nothing.
  TeamRow(Kernel& kernel, Team& team, const Dim& row, PrimExpr stores)
      : RowProgram(kernel, row, 0), team_(team), stores_(std::move(stores)) {}

 protected:
  PrimExpr reduce(const graph::Node& reduction) override {
    const Value term = reduction.inputs[0];
    return team_.reduce(reduction.get(graph::kReductionAttr), term.dtype(), term.dim(-1),
                        [&](const Dim& column) { return Evaluator(kernel_).read(term, index_of(term, column)); });
  }

  void for_each_column(const Dim& length, const std::function<void(const Dim&, const Lanes&)>& body) override {
    builder_.branch(stores_, [&] { team_.for_each(length, [&](const Dim& column) { body(column, {}); }); });
  }

 private:
  Team& team_;
  PrimExpr stores_;
};

}  // namespace

std::string generate_rows(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Dim rows = product(leading_axes(kernel.result().shape()));
  std::int64_t length = 1;
  for (const graph::Node* node : kernel.group().row_wise) {
    if (node->op->kind == graph::OpKind::reduction) length = kernel.plentiful(node->inputs[0].dim(-1));
  }
  const int size = team_size_for(length);
  const int teams = kBlockThreads / size;
  builder.launch(ceil_div(rows, teams), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    Team team(builder, thread, size);
    const Dim row = block * teams + team.number();
    TeamRow(kernel, team, builder.let_index(min(row, rows - 1), "row"), loop::less(row, rows)).compute();
  });
  return fmt::format("rows, teams of {}", size);
}

}  // namespace planish::kernels::gpu
