// Discrete Fourier transforms of any length, in O(n log n).
//
// A signal is a tensor [outer, length, inner, parts], and is transformed along its second axis. A real signal is f32 or
// f64 with one part. A complex one is c64 with one part, or f64 with two, since the graph has no complex type of f64.
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

/// How a length is transformed. The sizes may be symbols that stand for those of a plan that is made later.
struct FourierPlan {
  /// `lines` is the number of transforms to expect.
  static FourierPlan of(const Dim& length, std::int64_t lines);

  /// Holds for the common lengths whose prime factors are all small.
  static Condition is_smooth(const Dim& length);
  /// A plan without a convolution, for a free length that `is_smooth`. `lines` may be free too.
  static FourierPlan of_smooth(const Dim& length, const Dim& lines);

  Dim length;
  /// The kernel transforms `first * second` points in two sweeps over memory, or in one if `second` is 1.
  Dim first;
  Dim second;
  /// The length has a large prime factor, or is not known, so Bluestein's algorithm turns the transform into a
  /// convolution of `first * second` points. Otherwise that product is the length.
  bool uses_convolution = false;
};

struct FourierOptions {
  Dim bins;  ///< How many points of the result to keep, from the first.
  bool is_inverse = false;
  /// The signal is the first half of one with conjugate symmetry, so the result is real.
  bool is_half_given = false;
};

/// Transforms `signal`, which is cropped or padded with zeros to the plan's length, and multiplies it by `scale`. That
/// has rank 0, and the type of the signal's parts, in which all arithmetic is done.
graph::Value fourier(graph::Value signal, const FourierPlan& plan, const FourierOptions& options, graph::Value scale);

/// The primitive, which is a transform without a convolution. Its operands are the signal, a table of roots of unity
/// and the scale.
extern const graph::OpDef kFourier;

/// Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a product with a chirp, a convolution with the chirp's conjugate,
/// and another such product. With F as the forward transform of any number of `points` from 2n - 1 up, it is
///
///   demodulate(F(conjugate_product(F(modulate(signal)), F(filter) / points)))
///
/// `fourier` puts these steps in one graph. Lazy arrays compile each by itself, so that one kernel serves as every F.
namespace bluestein {

graph::Value chirp(graph::Graph& graph, const Dim& length, bool is_inverse, ElementType part_type);
graph::Value filter(graph::Value chirp, const Dim& points);
/// The result has only those points of the signal that the transform uses.
graph::Value modulate(graph::Value signal, graph::Value chirp, bool is_half_given);
graph::Value conjugate_product(graph::Value spectrum, graph::Value response);
/// `convolved` has as many points as there are bins to keep.
graph::Value demodulate(graph::Value convolved, graph::Value chirp, bool is_real_signal, bool is_half_given);

}  // namespace bluestein
}  // namespace planish::ops
