// The two ways to multiply a sub-block of quantised weights: in bytes, and in f32. Both go through the microkernel.
#pragma once

#include <memory>
#include <span>

#include "compiler/kernels/gemm/block_layout.h"

namespace planish::kernels {

/// One sub-block of some vectors of columns.
struct Subblock {
  std::span<const Unpacker> vectors;
  Dim number;  ///< In its block.
};

/// Before the product, each sub-block of each row of activations becomes a record, in the form that the arithmetic
/// reads. Pointers to records are to f32.
class BlockArithmetic : protected KernelWriter {
 public:
  BlockArithmetic(Kernel& kernel, const BlockLayout& layout)
      : KernelWriter(kernel), layout_(layout), vectors_(static_cast<int>(layout.width() / lanes_)) {}
  virtual ~BlockArithmetic() = default;

  /// For the kernel's description: what the activations are, and the tile.
  virtual std::string describe() const = 0;
  /// In f32 elements.
  virtual std::int64_t record_length() const = 0;
  virtual void write_record(const loop::PrimExpr& activations, const loop::PrimExpr& record) = 0;

  /// Adds one row's products to `totals`, a mutable variable for each vector. They are one panel's, unless
  /// `joins_panels`.
  virtual void multiply_row(const Subblock& weights, const loop::PrimExpr& record,
                            std::span<const loop::PrimExpr> totals) = 0;
  virtual bool joins_panels() const = 0;

  /// Unpacks the sub-block of one panel once, into registers or into `scratch`, and adds its products with `rows`
  /// consecutive records to `totals`, f32[rows, width] in memory. It goes on to the next multiple of `row_multiple`,
  /// so those further records and totals must exist.
  virtual void multiply_rows(const Subblock& weights, const loop::PrimExpr& records, const Dim& rows,
                             const loop::PrimExpr& totals, const loop::PrimExpr& scratch) = 0;
  virtual std::int64_t row_multiple() const = 0;
  /// The most rows to give it at once, a multiple of `row_multiple`. Their totals should stay in L1.
  virtual std::int64_t most_rows() const = 0;
  /// In f32 elements.
  virtual std::int64_t scratch_length() const = 0;

 protected:
  const BlockLayout& layout_;
  int vectors_;  ///< In a panel.
};

/// Rounds the activations to 8 bits, and multiplies them by the weights' levels as integers.
std::unique_ptr<BlockArithmetic> byte_arithmetic(Kernel& kernel, const BlockLayout& layout);
/// Keeps the activations, and multiplies them by exactly the dequantised weights.
std::unique_ptr<BlockArithmetic> float_arithmetic(Kernel& kernel, const BlockLayout& layout);

}  // namespace planish::kernels
