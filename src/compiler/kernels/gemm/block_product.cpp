// A matmul with weights that are packed in blocks. This file has the threads and the epilogue, and block_arithmetic.h
// the arithmetic.
//
// A strip of many rows passes over each block once it is in the cache, with its totals in L1. A single row waits for
// memory instead, so it streams the weights and keeps its totals in registers.
//
// An expert is narrow, so its strip's records are used by few panels. The thread that multiplies a strip therefore
// makes them itself, and they never leave its L2. A row that goes to several experts is rounded once, and then copied.
#include <fmt/format.h>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/block_arithmetic.h"
#include "compiler/kernels/gemm/row_strips.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

std::unique_ptr<BlockArithmetic> arithmetic_for(Kernel& kernel, graph::Value weights) {
  if (!is_quantized(weights.dtype())) return word_arithmetic(kernel, weights);
  const bool takes_bytes =
      rounds_operands(*kernel.anchor(), kernel.options()) && suits_byte_products(*quantization_of(weights.dtype()));
  if (!takes_bytes) return float_arithmetic(kernel, weights);
  return suits_held_levels(kernel, weights) ? held_level_arithmetic(kernel, weights)
                                            : tiled_byte_arithmetic(kernel, weights);
}

class BlockProduct : KernelWriter {
 public:
  BlockProduct(Kernel& kernel, graph::Value weights)
      : KernelWriter(kernel),
        arithmetic_(arithmetic_for(kernel, weights)),
        width_(arithmetic_->packed().width),
        vectors_(width_ / lanes_),
        stretches_(arithmetic_->packed().stretches),
        columns_(weights.dim(-2).constant()),
        panels_(ceil_div(columns_, width_)),
        x_(kernel.operand(kernel.anchor()->inputs[0], Kernel::Need::contiguous_rows)),
        weights_(kernel.operand(arithmetic_->packed().bytes, Kernel::Need::dense)),
        strips_(kernel, arithmetic_->most_rows()),
        copies_(count_copies()),
        shared_rows_(count_shared_rows()),
        records_(arithmetic_->allocate_records(records_of_rows(shared_rows_) + own_records() * Dim::symbol(kThreads))) {
  }

  std::string generate() {
    if (!strips_.has_experts() || copies_ != 1) write_shared_records();
    const auto single_rows = [&] {
      if (strips_.has_experts() && copies_ == 1) write_shared_records();
      multiply_single_rows();
    };
    builder_.branch(strips_.are_single_rows(), single_rows,
                    [&] { strips_.has_experts() ? multiply_strips_of_experts() : multiply_strips(); });
    return arithmetic_->describe();
  }

 private:
  /// How many consecutive rows are one row of memory, which each sends to another expert.
  Dim count_copies() const {
    const graph::Value x = kernel_.anchor()->inputs[0];
    const bool repeats = x.rank() > 1 && x.dim(-2).is_constant() && x_.strides[x.rank() - 2] == 0;
    return strips_.has_experts() && repeats ? x.dim(-2) : 1;
  }

  /// The most rows whose records all threads read. With experts, each of them is a strip of its own.
  Dim count_shared_rows() const {
    const graph::Value weights = kernel_.anchor()->inputs[1];
    if (!strips_.has_experts()) return strips_.rows();
    return copies_ == 1 ? min(strips_.rows(), weights.dim(0)) : strips_.rows() / copies_;
  }

  /// A multiple of 16 keeps what follows aligned to a cache line.
  Dim records_of_rows(const Dim& rows) const { return round_up(rows * stretches_ + arithmetic_->row_multiple(), 16); }
  /// The records that each thread has to itself.
  Dim own_records() const {
    return strips_.has_experts() ? records_of_rows(min(strips_.rows(), arithmetic_->most_rows())) : 0;
  }

  PrimExpr record_number(const Dim& number) {
    return builder_.let(loop::address(records_, number * arithmetic_->record_length()), "record");
  }
  /// The shared records of the strip that starts at `slot`.
  PrimExpr records_at(const Dim& slot) {
    return record_number((strips_.has_experts() ? strips_.row_of(slot) / copies_ : slot) * stretches_);
  }
  PrimExpr activations_of(const Dim& row) { return builder_.let(x_.address(strips_.index_of_row(row)), "row"); }

  PrimExpr panel_at(const RowStrip& strip, const Dim& panel) {
    return builder_.let(weights_.address({strip.expert * panels_ + panel, 0}), "panel");
  }

  /// Rounding takes about a cycle for each activation.
  void write_shared_records() {
    const std::int64_t share = round_up(ceil_div(kTaskCycles, stretches_ * arithmetic_->packed().stretch), 8);
    for_each_in_tasks(builder_, strips_.rows() / copies_, share, [&](const Dim& row, const Dim& /*worker*/) {
      const RowStrip strip = strips_.has_experts() ? RowStrip{0, row, 1} : strips_.at(row / arithmetic_->most_rows());
      arithmetic_->write_records(activations_of(row * copies_),
                                 {record_number(strip.first_slot * stretches_), strip.rows}, row - strip.first_slot);
    });
  }

  /// Applies the epilogue to one vector of a panel. `index` is that of the row's first element.
  void finish(Shape index, const Dim& panel, std::int64_t vector, const PrimExpr& totals) {
    const Dim column = builder_.let_index(panel * width_ + vector * lanes_, "column");
    index.back() = column;
    builder_.branch(loop::less(column, Dim(columns_)), [&] {
      const Dim active = columns_ % lanes_ == 0 ? lanes_ : columns_ - column;
      Evaluator(kernel_).finish_anchor(index, totals, {lanes_, active});
    });
  }

  void multiply_single_rows() {
    // Tasks are long, since the start of a stolen one is not prefetched, but enough for threads to even out.
    constexpr std::int64_t kFewestTasks = 12;
    constexpr std::int64_t kTaskBytes = 256 << 10;
    const std::int64_t streams = std::min(arithmetic_->panels_for_row(), panels_);
    const std::int64_t length = ceil_div(panels_, streams);
    const std::int64_t panel_bytes = arithmetic_->packed().bytes.dim(1).constant();
    const std::int64_t share =
        std::max<std::int64_t>(std::min(kTaskBytes / (streams * panel_bytes), length / kFewestTasks), 1);
    const Shape tasks{strips_.has_experts() ? strips_.count() : 1, ceil_div(length, share)};
    builder_.for_threads("task", product(tasks), [&](const Dim& task, const Dim& /*worker*/) {
      const Shape place = unflatten(task, tasks);
      const RowStrip strip{strips_.at(place[0]).expert, place[0], 1};
      const Shape index = strips_.index_of(strip.first_slot);
      const PrimExpr records = records_at(strip.first_slot);
      builder_.for_range("panel", place[1] * share, min((place[1] + 1) * share, length), [&](const Dim& first) {
        // A stream that has ended reads the first one's panel, and its result is dropped.
        std::vector<PrimExpr> panels(streams);
        for (std::int64_t stream = 0; stream < streams; ++stream) {
          const Dim own = first + stream * length;
          panels[stream] = panel_at(strip, select(Condition::less(own, panels_), own, first));
        }
        std::vector<PrimExpr> totals(streams * vectors_);
        for (PrimExpr& total : totals)
          total = builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), "total");
        arithmetic_->multiply_row(panels, records, totals);
        for (std::int64_t i = 0; i < std::ssize(totals); ++i)
          finish(index, first + i / vectors_ * length, i % vectors_,
                 arithmetic_->result_of(totals[i], {records, 1}, 0));
      });
    });
  }

  void multiply_strips() {
    builder_.for_threads("strip", strips_.count(), [&](const Dim& number, const Dim& /*worker*/) {
      const RowStrip strip = strips_.at(number);
      arithmetic_->finish_records({records_at(strip.first_slot), strip.rows});
    });
    builder_.for_threads("task", strips_.count() * panels_, [&](const Dim& task, const Dim& worker) {
      const RowStrip strip = strips_.at(task / panels_);
      multiply_panel(strip, records_at(strip.first_slot), builder_.let_index(task % panels_, "panel"), worker);
    });
  }

  /// A thread's tasks are mostly consecutive, so it makes the records of a strip once for all its panels.
  void multiply_strips_of_experts() {
    const auto held_strip = kernel_.scratch_of_threads(1, ElementType::i64);
    builder_.for_each("worker", Dim::symbol(kThreads),
                      [&](const Dim& worker) { builder_.store(held_strip(worker), Dim(0), Dim(-1)); });
    builder_.for_threads("task", strips_.count() * panels_, [&](const Dim& task, const Dim& worker) {
      const Dim number = builder_.let_index(task / panels_, "strip");
      const RowStrip strip = strips_.at(number);
      const StripRecords own{record_number(records_of_rows(shared_rows_) + own_records() * worker), strip.rows};
      const PrimExpr held = held_strip(worker);
      builder_.branch(loop::logical_not(loop::equal(loop::load(held, Dim(0)), number)), [&] {
        builder_.store(held, Dim(0), number);
        builder_.for_each("row", strip.rows, [&](const Dim& row) {
          if (copies_ == 1) {
            arithmetic_->write_records(activations_of(strips_.row_of(strip.first_slot + row)), own, row);
          } else {
            arithmetic_->copy_records(records_at(strip.first_slot + row), own, row);
          }
        });
        arithmetic_->finish_records(own);
      });
      multiply_panel(strip, own.first, builder_.let_index(task % panels_, "panel"), worker);
    });
  }

  void multiply_panel(const RowStrip& strip, const PrimExpr& records, const Dim& panel, const Dim& worker) {
    const auto vector_at = [&](const Dim& number) { return loop::ramp(number * lanes_, 1, lanes_); };
    const PrimExpr totals = kernel_.scratch(arithmetic_->most_rows() * width_ + arithmetic_->scratch_length(), worker);
    builder_.for_each("vector", round_up(strip.rows, arithmetic_->row_multiple()) * vectors_,
                      [&](const Dim& vector) { builder_.store(totals, vector_at(vector), loop::real(0)); });
    arithmetic_->multiply_rows({panel_at(strip, panel), records, strip.rows, totals,
                                loop::address(totals, Dim(arithmetic_->most_rows() * width_)), [&](const Dim& row) {
                                  prefetch_epilogue(kernel_, strips_.index_of(strip.first_slot + row, panel * width_),
                                                    width_);
                                }});
    builder_.for_each("row", strip.rows, [&](const Dim& row) {
      const Shape index = strips_.index_of(strip.first_slot + row);
      for (std::int64_t vector = 0; vector < vectors_; ++vector)
        finish(index, panel, vector,
               arithmetic_->result_of(builder_.let(loop::load(totals, vector_at(row * vectors_ + vector))),
                                      {records, strip.rows}, row));
    });
  }

  std::unique_ptr<BlockArithmetic> arithmetic_;
  std::int64_t width_;
  std::int64_t vectors_;    ///< In a panel.
  std::int64_t stretches_;  ///< Along K.
  std::int64_t columns_;
  std::int64_t panels_;  ///< Of one expert.
  View x_;
  View weights_;
  RowStrips strips_;
  Dim copies_;
  Dim shared_rows_;
  PrimExpr records_;  ///< Those of the shared rows, and then each thread's own.
};

}  // namespace

std::string generate_block_product(Kernel& kernel, graph::Value weights) {
  return fmt::format("{} by {}", name_of(weights.dtype()), BlockProduct(kernel, weights).generate());
}

}  // namespace planish::kernels
