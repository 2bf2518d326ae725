// A matmul with quantised weights, which reads only their packed bits. This file has the loops and the threads, and
// block_arithmetic.h the arithmetic.
//
// A strip of many rows passes over each sub-block once it is unpacked, with its totals in L1. A single row waits for
// memory instead, so it streams the weights and keeps its totals in registers.
#include <fmt/format.h>

#include <numeric>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/block_arithmetic.h"
#include "compiler/kernels/gemm/row_strips.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

/// Memory is fastest when it is read in this many places at once, and asked for this early.
constexpr std::int64_t kWeightStreams = 2;
constexpr std::int64_t kPrefetchBytes = 1024;

class BlockProduct : KernelWriter {
 public:
  BlockProduct(Kernel& kernel, graph::Value weights)
      : KernelWriter(kernel),
        layout_(kernel.options().packing_target(), weights),
        arithmetic_((multiplies_in_bytes(kernel, layout_) ? byte_arithmetic : float_arithmetic)(kernel, layout_)),
        vectors_(layout_.width() / lanes_),
        subblocks_(layout_.blocks() * layout_.subblocks_in_block()),
        columns_(weights.dim(-2).constant()),
        x_(kernel.operand(kernel.anchor()->inputs[0], Kernel::Need::contiguous_rows)),
        weights_(kernel.operand(layout_.packed(), Kernel::Need::dense)),
        strips_(kernel, arithmetic_->most_rows()),
        records_(kernel.scratch(graph::TensorType{
            ElementType::f32,
            {(strips_.rows() * subblocks_ + arithmetic_->row_multiple()) * arithmetic_->record_length()}})) {}

  std::string generate() {
    write_records();
    builder_.branch(strips_.are_single_rows(), [&] { multiply_single_rows(); }, [&] { multiply_strips(); });
    return arithmetic_->describe();
  }

 private:
  static bool multiplies_in_bytes(const Kernel& kernel, const BlockLayout& layout) {
    return rounds_operands(*kernel.anchor(), kernel.options()) && suits_byte_products(layout.type());
  }

  /// A strip's records are [sub-blocks, rows], so the product reads them in order.
  PrimExpr record_at(const RowStrip& strip, const Dim& subblock, const Dim& row = 0) {
    const Dim number = strip.first_slot * subblocks_ + subblock * strip.rows + row;
    return builder_.let(loop::address(records_, number * arithmetic_->record_length()), "record");
  }

  void write_records() {
    constexpr std::int64_t kRecordCycles = 30;
    const std::int64_t share = round_up(ceil_div(kTaskCycles, subblocks_ * kRecordCycles), 8);
    for_each_in_tasks(builder_, strips_.rows(), share, [&](const Dim& slot, const Dim& /*worker*/) {
      const RowStrip strip = strips_.containing(slot);
      const PrimExpr row = builder_.let(x_.address(strips_.index_of(slot)), "row");
      builder_.for_each("subblock", subblocks_, [&](const Dim& subblock) {
        arithmetic_->write_record(loop::address(row, subblock * kSubblockLength),
                                  record_at(strip, subblock, slot - strip.first_slot));
      });
    });
  }

  /// Calls `body` for each sub-block along K, of each of `panels` or of all at once. `first_vector` counts the
  /// vectors of the panels before.
  void for_each_subblock(
      const RowStrip& strip, const Shape& panels,
      const std::function<void(const Subblock&, const PrimExpr& records, std::size_t first_vector)>& body) {
    std::vector<PrimExpr> starts;
    for (const Dim& panel : panels)
      starts.push_back(builder_.let(weights_.address({strip.expert * layout_.panels() + panel, 0}), "panel"));
    builder_.for_each("block", layout_.blocks(), [&](const Dim& block) {
      std::vector<PrimExpr> blocks;
      std::vector<Unpacker> unpackers;
      for (const PrimExpr& start : starts) {
        blocks.push_back(builder_.let(loop::address(start, block * layout_.block_bytes()), "block"));
        for (std::int64_t vector = 0; vector < vectors_; ++vector)
          unpackers.emplace_back(kernel_, layout_, blocks.back(), vector * lanes_, lanes_);
      }
      const std::int64_t pace = ceil_div(layout_.block_bytes(), layout_.subblocks_in_block());
      builder_.for_each("subblock", layout_.subblocks_in_block(), [&](const Dim& subblock) {
        const PrimExpr records = record_at(strip, block * layout_.subblocks_in_block() + subblock);
        const std::size_t at_once = arithmetic_->joins_panels() ? panels.size() : 1;
        for (std::size_t first = 0; first < panels.size(); first += at_once) {
          for (const PrimExpr& start : std::span(blocks).subspan(first, at_once)) {
            for (std::int64_t byte = 0; byte < pace; byte += kCacheLineBytes)
              builder_.prefetch(loop::address(start, subblock * pace + byte + kPrefetchBytes));
          }
          body({std::span(unpackers).subspan(first * vectors_, at_once * vectors_), subblock}, records,
               first * vectors_);
        }
      });
    });
  }

  /// Applies the epilogue to one vector of a panel. `index` is that of the row's first element.
  void finish(Shape index, const Dim& panel, std::int64_t vector, const PrimExpr& totals) {
    const Dim column = builder_.let_index(panel * layout_.width() + vector * lanes_, "column");
    index.back() = column;
    const auto store = [&](const Dim& active) { Evaluator(kernel_).finish_anchor(index, totals, {lanes_, active}); };
    if (columns_ % layout_.width() == 0) {
      store(lanes_);
    } else {
      builder_.branch(loop::less(column, Dim(columns_)),
                      [&] { store(columns_ % lanes_ == 0 ? lanes_ : columns_ - column); });
    }
  }

  void multiply_single_rows() {
    // Streams are long, since the start of each is not prefetched, but leave enough tasks for threads to even out.
    constexpr std::int64_t kFewestTasks = 12;
    constexpr std::int64_t kTaskBytes = 256 << 10;
    const std::int64_t streams = std::gcd(layout_.panels(), kWeightStreams);
    const std::int64_t length = layout_.panels() / streams;
    const std::int64_t panel_bytes = layout_.blocks() * layout_.block_bytes();
    const std::int64_t share =
        std::max<std::int64_t>(std::min(kTaskBytes / (streams * panel_bytes), length / kFewestTasks), 1);
    const Shape tasks{strips_.has_experts() ? strips_.count() : 1, ceil_div(length, share)};
    builder_.for_threads("task", product(tasks), [&](const Dim& task, const Dim& /*worker*/) {
      const Shape place = unflatten(task, tasks);
      const RowStrip strip{strips_.at(place[0]).expert, place[0], 1};
      const Shape index = strips_.index_of(strip.first_slot);
      builder_.for_range("panel", place[1] * share, min((place[1] + 1) * share, length), [&](const Dim& first) {
        Shape panels;
        for (std::int64_t stream = 0; stream < streams; ++stream) panels.push_back(first + stream * length);
        std::vector<PrimExpr> totals(streams * vectors_);
        for (PrimExpr& total : totals)
          total = builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), "total");
        for_each_subblock(strip, panels,
                          [&](const Subblock& weights, const PrimExpr& record, std::size_t first_vector) {
                            arithmetic_->multiply_row(weights, record,
                                                      std::span(totals).subspan(first_vector, weights.vectors.size()));
                          });
        for (std::int64_t i = 0; i < std::ssize(totals); ++i)
          finish(index, panels[i / vectors_], i % vectors_, totals[i]);
      });
    });
  }

  void multiply_strips() {
    const std::int64_t width = layout_.width();
    const std::int64_t panels = layout_.panels();
    const auto vector_at = [&](const Dim& number) { return loop::ramp(number * lanes_, 1, lanes_); };
    builder_.for_threads("task", strips_.count() * panels, [&](const Dim& task, const Dim& worker) {
      const RowStrip strip = strips_.at(task / panels);
      const Dim panel = builder_.let_index(task % panels, "panel");
      const PrimExpr totals = kernel_.scratch(arithmetic_->most_rows() * width, worker);
      const PrimExpr scratch = kernel_.scratch(arithmetic_->scratch_length(), worker);
      builder_.for_each("vector", round_up(strip.rows, arithmetic_->row_multiple()) * vectors_,
                        [&](const Dim& vector) { builder_.store(totals, vector_at(vector), loop::real(0)); });
      for_each_subblock(strip, {panel},
                        [&](const Subblock& weights, const PrimExpr& records, std::size_t /*first_vector*/) {
                          arithmetic_->multiply_rows(weights, records, strip.rows, totals, scratch);
                        });
      builder_.for_each("row", strip.rows, [&](const Dim& row) {
        const Shape index = strips_.index_of(strip.first_slot + row);
        for (std::int64_t vector = 0; vector < vectors_; ++vector)
          finish(index, panel, vector, builder_.let(loop::load(totals, vector_at(row * vectors_ + vector))));
      });
    });
  }

  BlockLayout layout_;
  std::unique_ptr<BlockArithmetic> arithmetic_;
  std::int64_t vectors_;    ///< In a panel.
  std::int64_t subblocks_;  ///< Along K.
  std::int64_t columns_;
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
