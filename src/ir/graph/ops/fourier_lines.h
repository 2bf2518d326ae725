// Short Fourier transforms in a thread's work area on a CPU. A line is the points of one such transform, and each lane
// of a vector has a line of its own, so the arithmetic is the same at every length and needs no shuffles.
#pragma once

#include "ir/graph/ops/fourier_loops.h"
#include "ir/graph/routine.h"

namespace planish::ops::fourier_loops {

/// A line in each lane. A point is a vector of real parts, and then one of imaginary parts.
struct Lines {
  PrimExpr read_part(const Dim& part) const { return access.builder.let(loop::load(parts, place(part))); }
  void write_part(const Dim& part, const PrimExpr& value) const { access.builder.store(parts, place(part), value); }
  ComplexExpr read(const Dim& point) const { return {read_part(2 * point), read_part(2 * point + 1)}; }
  void write(const Dim& point, const ComplexExpr& z) const {
    write_part(2 * point, z.real);
    write_part(2 * point + 1, z.imaginary);
  }
  static PrimExpr place(const Dim& part) { return loop::ramp(part * kLanes, 1, kLanes); }

  const Access& access;
  PrimExpr parts;
};

/// The passes of Stockham's algorithm for one length, which is factored at run time.
class StockhamPasses {
 public:
  /// Emits the code that factors `length`, which must be outside the threads' loop. Every `root_step`-th entry from
  /// `roots` on is a root of unity of that order.
  StockhamPasses(graph::RoutineBuilder& builder, const Dim& length, PrimExpr roots, Dim root_step);

  const Dim& count() const { return count_; }
  /// Pass i reads `stage(i)` and writes `stage(i + 1)`.
  void run(const Access& access, const std::function<Lines(const Dim&)>& stage) const;

 private:
  PrimExpr roots_;
  Dim root_step_;
  PrimExpr factors_;  ///< The radix of each pass, and the product of those after it.
  Dim count_;
};

/// Where lines lie in a tensor: point i of each is at the index `start + i * stride`, and at the position `first + i *
/// step` of its signal. `start` and `first` have a lane for each line. Where the stride is 1, the position is i.
struct LineLayout {
  PrimExpr start;
  Dim stride;
  PrimExpr first;
  Dim step;
};

/// Moves points between tensors and the work area: with whole vectors where the lines are side by side, by transposing
/// squares where each line is contiguous, and otherwise a lane at a time.
struct LineMover {
  using Read = std::function<ComplexExpr(const SignalPoint&)>;
  using Write = std::function<void(const SignalPoint&, const ComplexExpr&)>;

  /// `read` takes points from `tensor`, and `keep` gets each point of all lines. Without an imaginary part, only the
  /// real part is moved.
  void gather(const PrimExpr& tensor, const LineLayout& layout, const Dim& count, const Read& read,
              const std::function<void(const Dim&, const ComplexExpr&)>& keep) const;
  /// The reverse of `gather`.
  void scatter(const PrimExpr& tensor, const LineLayout& layout, const Dim& count,
               const std::function<ComplexExpr(const Dim&)>& fetch, const Write& write) const;

  loop::Builder& builder;
  PrimExpr starts;     ///< Room for an i64 for each lane.
  PrimExpr are_whole;  ///< True if no two lanes have the same line.
};

}  // namespace planish::ops::fourier_loops
