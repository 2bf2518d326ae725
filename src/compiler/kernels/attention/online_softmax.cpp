#include "compiler/kernels/attention/online_softmax.h"

#include <numbers>

#include "ir/loop/table_math.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// The floats of a row's weighted values. A width that is not fixed is written in whole panels, all of whose widths
/// divide three pages' positions.
Dim padded_width(const AttentionAccess& access) {
  return round_up(access.width(), access.width().is_constant() ? access.kernel().lanes() : 3 * graph::kPagePositions);
}

}  // namespace

PrimExpr softmax_weight(Kernel& kernel, const PrimExpr& difference, bool is_coarse) {
  loop::Builder& builder = kernel.builder();
  if (kernel.options().exact) return builder.let(loop::exp_of_non_positive(builder, builder.let(difference)));
  const PrimExpr exponent = difference * loop::real(std::numbers::log2e);
  const bool scales = kernel.target().scales_by_powers() && loop::suits_table_math(exponent);
  return builder.let(scales ? loop::weight_by_scaling(builder, exponent, is_coarse)
                            : loop::weight_of(builder, exponent, is_coarse));
}

bool divides_weights_first(const AttentionAccess& access) {
  return access.kernel().options().exact && !access.block_table && !access.past_keys;
}

Dim RowAccumulators::pitch(const AttentionAccess& access) {
  return padded_width(access) + softmax_lanes(access.kernel()) + access.kernel().lanes();
}

RowAccumulators::RowAccumulators(const AttentionAccess& access, const PrimExpr& memory, const Dim& row)
    : KernelWriter(access.kernel()),
      access_(access),
      start_(builder_.let(loop::address(memory, row * pitch(access)), "accumulators")),
      total_(padded_width(access)) {}

PrimExpr RowAccumulators::highest() const {
  return builder_.let(loop::load(start_, total_ + softmax_lanes(kernel_)), "highest");
}

void RowAccumulators::set_highest(const PrimExpr& score) const {
  builder_.store(start_, total_ + softmax_lanes(kernel_), score);
}

void RowAccumulators::for_each_sum(const std::function<void(const PrimExpr&)>& body) const {
  const Dim vectors = (total_ + softmax_lanes(kernel_)) / lanes_;
  if (vectors.is_constant()) {
    for (std::int64_t vector = 0; vector < vectors.constant(); ++vector)
      body(loop::ramp(Dim(vector * lanes_), 1, lanes_));
  } else {
    builder_.for_each("vector", vectors, [&](const Dim& vector) { body(loop::ramp(vector * lanes_, 1, lanes_)); });
  }
}

void RowAccumulators::clear() const {
  for_each_sum([&](const PrimExpr& place) { builder_.store(start_, place, loop::real(0)); });
  set_highest(loop::real(kNoScore));
}

void RowAccumulators::raise(const PrimExpr& higher) const {
  const PrimExpr factor = softmax_weight(kernel_, highest() - higher);
  set_highest(higher);
  for_each_sum([&](const PrimExpr& place) { builder_.store(start_, place, loop::load(start_, place) * factor); });
}

void RowAccumulators::add_to_total(const std::function<void(const PrimExpr&)>& body) const {
  const PrimExpr place = loop::ramp(total_, 1, softmax_lanes(kernel_));
  const PrimExpr total = builder_.mutable_variable(loop::load(start_, place), "total");
  body(total);
  builder_.store(start_, place, total);
}

void RowAccumulators::merge(const RowAccumulators& other) const {
  const PrimExpr higher = builder_.let(loop::maximum(highest(), other.highest()));
  const PrimExpr own = access_.effective(softmax_weight(kernel_, highest() - higher));
  const PrimExpr others = access_.effective(softmax_weight(kernel_, other.highest() - higher));
  set_highest(higher);
  for_each_sum([&](const PrimExpr& place) {
    builder_.store(start_, place,
                   loop::multiply_add(loop::load(other.start_, place), others, loop::load(start_, place) * own));
  });
}

PrimExpr RowAccumulators::divisor(const Dim& head, const KeyRange& range) const {
  const PrimExpr total = loop::load(start_, loop::ramp(total_, 1, softmax_lanes(kernel_)));
  return access_.divisor(head, range, highest(), loop::horizontal_add(total));
}

void RowAccumulators::finish(const Shape& row_index, const KeyRange& range) const {
  const PrimExpr by = divides_weights_first(access_) ? loop::real(1) : divisor(row_index[1], range);
  const PrimExpr reciprocal = builder_.let(loop::real(1) / by);
  for_each_vector(builder_, access_.width(), lanes_, [&](const Dim& first, const Lanes& lanes) {
    const PrimExpr sums = loop::load(start_, loop::ramp(first, 1, lanes.width));
    Evaluator(kernel_).finish_anchor(joined(row_index, {first}),
                                     builder_.let(kernel_.options().exact ? sums / by : sums * reciprocal), lanes);
  });
}

}  // namespace planish::kernels
