// A team of threads for each row.
#include "compiler/kernels/rows.h"

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The most vectors of a row that a thread keeps in registers.
constexpr int kMostHeldVectors = 8;

/// The columns that a thread takes at once.
int columns_at_once(const Kernel& kernel, const Dim& length) {
  int width = 1;
  for (const graph::Node* node : kernel.group().row_wise) {
    const graph::OpKind kind = node->op->kind;
    if (kind == graph::OpKind::map || kind == graph::OpKind::lookup) return 1;
    for (const Value input : node->inputs) {
      if (input.rank() > 0 && input.dim(-1) != 1)
        width = std::max(width, loop::kWidestAccess / std::max(size_of(input.dtype()), 2));
    }
  }
  while (length % width != 0) width /= 2;
  return width;
}

class TeamRow final : public RowProgram {
 public:
  /// A team beyond the last row must still meet the others at the barriers. It repeats a row, and stores nothing.
  TeamRow(Kernel& kernel, Team& team, int team_size, const Dim& row, const Dim& length, PrimExpr stores)
      : RowProgram(kernel, row, 0),
        team_(team),
        length_(length),
        vector_{columns_at_once(kernel, length), columns_at_once(kernel, length)},
        stores_(std::move(stores)) {
    const Dim vectors = length / vector_.width;
    if (!length.is_constant() || vectors.constant() > std::int64_t{kMostHeldVectors} * team_size) return;
    for (int first = 0; first < vectors.constant(); first += team_size) {
      const Dim number = team.member() + first;
      held_.push_back({builder_.let_index(min(number, vectors - 1)) * vector_.width + vector_.lane(),
                       loop::in_range(number, vectors), std::make_unique<Evaluator>(kernel, vector_)});
    }
  }

 protected:
  PrimExpr reduce(const graph::Node& reduction) override {
    const Value term = reduction.inputs[0];
    const graph::Reduction kind = reduction.get(graph::kReductionAttr);
    const PrimExpr identity = identity_of(kind, {term.dtype(), vector_.width});
    const PrimExpr totals = builder_.mutable_variable(identity, "total");
    load_held_operands();
    for (const HeldVector& held : held_) {
      const PrimExpr terms = held.evaluator->read(term, index_of(term, held.column));
      builder_.assign(totals, combine(kind, totals, loop::select(held.exists, terms, identity)));
    }
    team_.for_each(held_.empty() ? length_ / vector_.width : 0, [&](const Dim& number) {
      const Shape index = index_of(term, number * vector_.width + vector_.lane());
      builder_.assign(totals, combine(kind, totals, Evaluator(kernel_, vector_).read(term, index)));
    });
    const auto lane = [&](int number) { return loop::shuffle({totals}, 1, [&](int) { return number; }); };
    PrimExpr total = lane(0);
    for (int number = 1; number < vector_.width; ++number) total = builder_.let(combine(kind, total, lane(number)));
    return team_.reduce(kind, total);
  }

  void for_each_column(const Dim& length, const std::function<void(const Dim&, const Lanes&)>& body) override {
    if (length == 1 || held_.empty()) {
      const Lanes lanes = length == length_ ? vector_ : Lanes();
      builder_.branch(stores_, [&] {
        team_.for_each(length / lanes.width, [&](const Dim& number) { body(number * lanes.width, lanes); });
      });
      return;
    }
    const Value result = kernel_.result();
    for (const HeldVector& held : held_) {
      const Shape index = index_of(result, held.column);
      held.evaluator->read(result, index);
      builder_.branch(loop::both(stores_, held.exists), [&] { held.evaluator->store_result(index); });
    }
  }

 private:
  /// A vector of a row that fits in registers. Its evaluator lasts through all passes, so nothing is computed twice.
  struct HeldVector {
    Dim column;
    PrimExpr exists;  ///< A vector beyond the end of the row repeats the last one.
    std::unique_ptr<Evaluator> evaluator;
  };

  /// Loads what later passes need too, such as a norm's gains, so that the kernel waits for memory once.
  void load_held_operands() {
    constexpr int kMostEarlyVectors = 3 * kMostHeldVectors;
    std::set<Value> loaded;
    for (const graph::Node* node : kernel_.group().row_wise) {
      if (node->op->kind != graph::OpKind::elementwise) continue;
      for (const Value input : node->inputs) {
        if (kernel_.computes(input) || input.rank() == 0 || input.dim(-1) != length_) continue;
        if (loaded.insert(input); loaded.size() * held_.size() > kMostEarlyVectors) return;
        for (const HeldVector& held : held_) held.evaluator->read(input, index_of(node->output(), held.column));
      }
    }
  }

  Team& team_;
  Dim length_;
  Lanes vector_;
  PrimExpr stores_;
  std::vector<HeldVector> held_;  ///< Empty if the row is too long, or its length is free.
};

}  // namespace

std::string generate_rows(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Dim rows = product(leading_axes(kernel.result().shape()));
  Dim length = 1;
  for (const graph::Node* node : kernel.group().row_wise) {
    if (node->op->kind == graph::OpKind::reduction) length = node->inputs[0].dim(-1);
  }
  const int size = team_size_for(kernel.plentiful(length));
  const int teams = kBlockThreads / size;
  builder.launch(ceil_div(rows, teams), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    Team team(kernel, thread, size);
    const Dim row = block * teams + team.number();
    TeamRow(kernel, team, size, builder.let_index(min(row, rows - 1), "row"), length, loop::less(row, rows)).compute();
  });
  return fmt::format("rows, teams of {}", size);
}

}  // namespace planish::kernels::gpu
