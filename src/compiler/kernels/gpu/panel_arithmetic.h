// How the threads of a matrix-vector product read and multiply each kind of weights.
#pragma once

#include <memory>

#include "compiler/kernels/kernel.h"

namespace planish::kernels::gpu {

/// A panel is a few columns of the result, whose weights neighbouring threads read from neighbouring addresses.
struct PanelShape {
  int lanes;      ///< The columns of one thread.
  int across;     ///< The threads that cover a panel side by side. It divides a warp.
  int step;       ///< How far along K a thread goes at a time. It divides K.
  int loads;      ///< The loads of weights in a step.
  bool is_light;  ///< True if a step needs few registers beyond those that it loads.

  int width() const { return lanes * across; }
};

struct ThreadColumns {
  graph::Value matrix;  ///< The one that the arithmetic was made for, or another of the same type and shape.
  Dim expert;
  Dim panel;
  Dim place;  ///< Among the threads that cover the panel.
};

class PanelArithmetic : protected KernelWriter {
 public:
  virtual ~PanelArithmetic() = default;

  virtual std::string describe() const = 0;
  virtual PanelShape shape() const = 0;
  /// The size of a panel's weights, or 0 if they are not contiguous, and their address.
  virtual std::int64_t panel_bytes() const = 0;
  virtual loop::PrimExpr panel_start(const ThreadColumns& columns) const = 0;
  /// The shared memory that `prepare` takes for each row.
  virtual std::int64_t shared_bytes() const { return 0; }

  /// Makes the activations of `rows` ready for `multiply`. All the block's threads must reach this code.
  virtual void prepare(const std::vector<Shape>& rows, const Dim& /*thread*/, std::int64_t /*threads*/) {
    rows_ = rows;
  }
  /// Replaces each row's total, an f32 for each lane, with its sum with the products of one step.
  virtual void multiply(const ThreadColumns& columns, const Dim& step, std::vector<loop::PrimExpr>& totals) const = 0;

 protected:
  explicit PanelArithmetic(Kernel& kernel) : KernelWriter(kernel) {}

  /// `count` elements of `value` in f32, from `index` on along the last axis.
  loop::PrimExpr read_floats(graph::Value value, Shape index, int count) const;
  /// Adds the products of `weights`, a vector of columns for each position from `k` on, to each row's total.
  void multiply_floats(const std::vector<loop::PrimExpr>& weights, const Dim& k,
                       std::vector<loop::PrimExpr>& totals) const;

 private:
  std::vector<Shape> rows_;
};

/// The arithmetic for the anchor's `matrix`, which takes at most `shared_bytes` for a row.
std::unique_ptr<PanelArithmetic> panel_arithmetic(Kernel& kernel, graph::Value matrix, std::int64_t shared_bytes);

}  // namespace planish::kernels::gpu
