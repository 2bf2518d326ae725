// The ways to multiply weights that are packed in blocks: quantised ones in bytes or in f32, and halves in words. All
// go through the microkernel. Each adds a row's blocks in order, so its bits do not depend on how many rows there are.
#pragma once

#include <bit>
#include <memory>
#include <span>

#include "compiler/kernels/gemm/block_layout.h"

namespace planish::kernels {

/// Weights [N, K] or [experts, N, K] as panels, each of which is one stream with `width` columns of the result.
struct PanelStreams {
  graph::Value bytes;  ///< u8[experts * panels, bytes]
  std::int64_t width;
  std::int64_t stretch;  ///< The activations that one record holds.
  std::int64_t stretches;
};

/// The records of a strip's rows, or of one stretch of them.
struct StripRecords {
  loop::PrimExpr first;
  Dim rows;
};

/// One panel's product with a strip of rows.
struct StripPass {
  loop::PrimExpr panel;
  loop::PrimExpr records;
  Dim rows;
  loop::PrimExpr totals;  ///< f32[rows, width]
  loop::PrimExpr scratch;
  /// Prefetches what the epilogue reads and writes for one row.
  std::function<void(const Dim& row)> prefetch_epilogue;
};

/// Before the product, each stretch of each row of activations becomes a record, in the form that the arithmetic reads.
/// The records of some rows lie as [stretches, rows]. Pointers to them are to f32.
class BlockArithmetic : protected KernelWriter {
 public:
  BlockArithmetic(Kernel& kernel, const PanelStreams& packed)
      : KernelWriter(kernel), packed_(packed), vectors_(vectors_in_block_tile(kernel.target())) {}
  virtual ~BlockArithmetic() = default;

  const PanelStreams& packed() const { return packed_; }
  /// For the kernel's description: what the activations are, and the tile.
  virtual std::string describe() const = 0;
  /// In f32 elements.
  virtual std::int64_t record_length() const = 0;
  /// Returns memory for so many records.
  virtual loop::PrimExpr allocate_records(const Dim& count) {
    return kernel_.scratch(graph::TensorType{ElementType::f32, {count * record_length()}});
  }
  /// Writes the records of row `number` of a strip.
  virtual void write_records(const loop::PrimExpr& row, const StripRecords& strip, const Dim& number) = 0;
  /// Gives row `number` of a strip the records of another strip, which has only one row.
  virtual void copy_records(const loop::PrimExpr& lone, const StripRecords& strip, const Dim& number) {
    builder_.for_each("stretch", packed_.stretches, [&](const Dim& stretch) {
      copy_record(loop::address(lone, stretch * record_length()),
                  loop::address(strip.first, (stretch * strip.rows + number) * record_length()));
    });
  }
  /// Prepares a strip whose records are all written for `multiply_rows`.
  virtual void finish_records(const StripRecords& /*strip*/) {}
  /// The result for a vector of the `totals` of row `number`.
  virtual loop::PrimExpr result_of(const loop::PrimExpr& totals, const StripRecords& /*strip*/, const Dim& /*number*/) {
    return totals;
  }

  /// Adds one row's products with some `panels` to `totals`, a mutable variable for each of their vectors.
  virtual void multiply_row(std::span<const loop::PrimExpr> panels, const loop::PrimExpr& records,
                            std::span<const loop::PrimExpr> totals) = 0;
  /// How many panels it takes to hide the latency of a row's sums.
  virtual std::int64_t panels_for_row() const { return 1; }

  /// Adds the products to the totals. It goes on to the next multiple of `row_multiple`, so those further records and
  /// totals must exist.
  virtual void multiply_rows(const StripPass& pass) = 0;
  virtual std::int64_t row_multiple() const { return 1; }
  /// The most rows to give it at once, a multiple of `row_multiple`. Their totals should stay in L1.
  virtual std::int64_t most_rows() const = 0;
  /// In f32 elements.
  virtual std::int64_t scratch_length() const = 0;

 protected:
  std::int64_t tile_width() const { return std::int64_t{vectors_} * lanes_; }
  void copy_record(const loop::PrimExpr& from, const loop::PrimExpr& to) {
    for (std::int64_t first = 0; first < record_length();) {
      const auto count = std::bit_floor<unsigned>(std::min<std::int64_t>(record_length() - first, lanes_));
      const loop::PrimExpr place = count > 1 ? loop::ramp(Dim(first), 1, static_cast<int>(count)) : Dim(first);
      builder_.store(to, place, loop::load(from, place));
      first += count;
    }
  }
  /// Calls `body` with the activations and the record of each stretch, for `write_records`.
  void for_each_record(const loop::PrimExpr& row, const StripRecords& strip, const Dim& number,
                       const std::function<void(const loop::PrimExpr&, const loop::PrimExpr&)>& body) {
    builder_.for_each("stretch", packed_.stretches, [&](const Dim& stretch) {
      body(loop::address(row, stretch * packed_.stretch),
           builder_.let(loop::address(strip.first, (stretch * strip.rows + number) * record_length()), "record"));
    });
  }

  PanelStreams packed_;
  int vectors_;  ///< Of a tile. A panel that is packed for a wider CPU takes several tiles.
};

/// Rounds the activations to 8 bits, and multiplies them by the levels of quantised `weights` as integers.
std::unique_ptr<BlockArithmetic> tiled_byte_arithmetic(Kernel& kernel, graph::Value weights);
/// Returns whether the target and `weights` suit `held_level_arithmetic`, which multiplies bytes faster on some cores.
bool suits_held_levels(const Kernel& kernel, graph::Value weights);
std::unique_ptr<BlockArithmetic> held_level_arithmetic(Kernel& kernel, graph::Value weights);
/// Keeps the activations, and multiplies them by exactly the dequantised weights.
std::unique_ptr<BlockArithmetic> float_arithmetic(Kernel& kernel, graph::Value weights);
/// Rounds the activations, and `weights` of f16 or bf16, to words.
std::unique_ptr<BlockArithmetic> word_arithmetic(Kernel& kernel, graph::Value weights);

}  // namespace planish::kernels
