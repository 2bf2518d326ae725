// A matmul with weights that are packed in blocks. This file has the threads and the epilogue, and block_arithmetic.h
// the arithmetic.
//
// A strip of many rows passes over each block once it is in the cache, with its totals in L1. A single row waits for
// memory instead, so it streams the weights and keeps its totals in registers.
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
        records_(arithmetic_->allocate_records(strips_.rows() * stretches_ + arithmetic_->row_multiple())) {}

  std::string generate() {
    write_records();
    builder_.branch(strips_.are_single_rows(), [&] { multiply_single_rows(); }, [&] { multiply_strips(); });
    return arithmetic_->describe();
  }

 private:
  PrimExpr record_at(const RowStrip& strip) {
    const Dim number = strip.first_slot * stretches_;
    return builder_.let(loop::address(records_, number * arithmetic_->record_length()), "record");
  }

  PrimExpr panel_at(const RowStrip& strip, const Dim& panel) {
    return builder_.let(weights_.address({strip.expert * panels_ + panel, 0}), "panel");
  }

  /// Rounding takes about a cycle for each activation.
  void write_records() {
    const std::int64_t share = round_up(ceil_div(kTaskCycles, stretches_ * arithmetic_->packed().stretch), 8);
    for_each_in_tasks(builder_, strips_.rows(), share, [&](const Dim& slot, const Dim& /*worker*/) {
      const RowStrip strip = strips_.containing(slot);
      arithmetic_->write_records(builder_.let(x_.address(strips_.index_of(slot)), "row"),
                                 {record_at(strip), strip.rows}, slot - strip.first_slot);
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
        arithmetic_->multiply_row(panels, record_at(strip), totals);
        for (std::int64_t i = 0; i < std::ssize(totals); ++i)
          finish(index, first + i / vectors_ * length, i % vectors_,
                 arithmetic_->result_of(totals[i], {record_at(strip), 1}, 0));
      });
    });
  }

  void multiply_strips() {
    const auto vector_at = [&](const Dim& number) { return loop::ramp(number * lanes_, 1, lanes_); };
    builder_.for_threads("strip", strips_.count(), [&](const Dim& number, const Dim& /*worker*/) {
      const RowStrip strip = strips_.at(number);
      arithmetic_->finish_records({record_at(strip), strip.rows});
    });
    builder_.for_threads("task", strips_.count() * panels_, [&](const Dim& task, const Dim& worker) {
      const RowStrip strip = strips_.at(task / panels_);
      const Dim panel = builder_.let_index(task % panels_, "panel");
      const PrimExpr totals =
          kernel_.scratch(arithmetic_->most_rows() * width_ + arithmetic_->scratch_length(), worker);
      builder_.for_each("vector", round_up(strip.rows, arithmetic_->row_multiple()) * vectors_,
                        [&](const Dim& vector) { builder_.store(totals, vector_at(vector), loop::real(0)); });
      arithmetic_->multiply_rows({panel_at(strip, panel), record_at(strip), strip.rows, totals,
                                  loop::address(totals, Dim(arithmetic_->most_rows() * width_)), [&](const Dim& row) {
                                    prefetch_epilogue(kernel_, strips_.index_of(strip.first_slot + row, panel * width_),
                                                      width_);
                                  }});
      builder_.for_each("row", strip.rows, [&](const Dim& row) {
        const Shape index = strips_.index_of(strip.first_slot + row);
        for (std::int64_t vector = 0; vector < vectors_; ++vector)
          finish(index, panel, vector,
                 arithmetic_->result_of(builder_.let(loop::load(totals, vector_at(row * vectors_ + vector))),
                                        {record_at(strip), strip.rows}, row));
      });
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
  PrimExpr records_;
};

}  // namespace

std::string generate_block_product(Kernel& kernel, graph::Value weights) {
  return fmt::format("{} by {}", name_of(weights.dtype()), BlockProduct(kernel, weights).generate());
}

}  // namespace planish::kernels
