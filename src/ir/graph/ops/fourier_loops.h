// The loops of the Fourier primitive: a routine for CPUs, and the parts of it that a GPU's generator uses too.
#pragma once

#include "ir/graph/fourier.h"

namespace planish::ops::fourier_loops {

using loop::PrimExpr;

/// A pass for a prime factor p takes p steps for each point. Above this prime, a convolution is faster.
constexpr std::int64_t kLargestRadix = 61;
/// Each pass divides the length, which is at most 2^40, by at least two.
constexpr std::int64_t kMostPasses = 40;
/// The number of transforms that a CPU computes at once, one in each lane of a vector.
constexpr int kLanes = 8;

/// A transform without a convolution, as a node of the primitive describes it.
struct Transform {
  static Transform of(const graph::Node& node);
  graph::Attributes attributes() const;

  Dim length() const { return first * second; }
  /// 1 if there are two sweeps, and otherwise 0.
  Dim is_split() const { return min(max(second, 1) - 1, 1); }
  /// How many of the signal's points take part. Zeros stand for the others.
  Dim points_read() const { return min(signal.shape[1], options.is_half_given ? length() / 2 + 1 : length()); }
  bool has_real_signal() const { return signal.dtype != ElementType::c64 && signal.shape[3] == 1; }
  ElementType part_type() const { return signal.dtype == ElementType::f64 ? ElementType::f64 : ElementType::f32; }
  graph::TensorType result() const;

  // The table of roots is [count, 2]. It starts with the `first` lowest powers of exp(-2 pi i / length). All the roots
  // of order `second` follow, and then those of order `first`, unless the table began with them.
  Dim roots_of_second() const { return first; }
  Dim roots_of_first() const { return is_split() * (first + second); }
  Dim root_count() const { return first + second + is_split() * first; }

  graph::TensorType signal;
  Dim first;
  Dim second;
  FourierOptions options;
};

struct ComplexExpr {
  PrimExpr real;
  PrimExpr imaginary;
};

ComplexExpr operator+(const ComplexExpr& a, const ComplexExpr& b);
ComplexExpr operator-(const ComplexExpr& a, const ComplexExpr& b);
ComplexExpr operator*(const ComplexExpr& a, const ComplexExpr& b);
inline ComplexExpr times_minus_i(const ComplexExpr& z) { return {z.imaginary, -z.real}; }

/// A point of a signal, or one in each lane.
struct SignalPoint {
  PrimExpr index;     ///< In the whole tensor.
  PrimExpr position;  ///< Along the axis that is transformed.
};

/// Reads the operands of a transform and writes its result. What lies between the two is always a forward transform of
/// complex numbers: an inverse one conjugates on the way in and out.
struct Access {
  ComplexExpr let(const ComplexExpr& z) const { return {builder.let(z.real), builder.let(z.imaginary)}; }
  /// `pointer` is to c64, or to pairs of floats.
  ComplexExpr load(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& mask = {}) const;
  void store(const PrimExpr& pointer, const PrimExpr& index, const ComplexExpr& z, const PrimExpr& mask = {}) const;

  ComplexExpr read_signal(const SignalPoint& point) const;
  void write_result(const SignalPoint& point, const ComplexExpr& z) const;
  /// exp(-2 pi i / length) to a power that is less than the length.
  ComplexExpr root(const PrimExpr& power) const;

  loop::Builder& builder;
  const Transform& transform;
  PrimExpr signal;
  PrimExpr roots;
  PrimExpr scale;  ///< The address of the scale.
  PrimExpr result;
};

/// Names an i64 that is at least 1, so that it can be part of indices.
Dim positive_index(loop::Builder& builder, const PrimExpr& number);
/// The radix of the next pass, if `rest` is the product of those that remain: 4, or else its least prime factor.
Dim next_radix(loop::Builder& builder, const Dim& rest);

/// Adds a node of the primitive, with its routine.
graph::Value add_transform(const Transform& transform, graph::Value signal, graph::Value roots, graph::Value scale);

}  // namespace planish::ops::fourier_loops
