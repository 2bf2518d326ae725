#include "compiler/kernels/attention/word_operands.h"

#include <cmath>

#include "compiler/kernels/attention/key_sources.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/passes/allow_rounding.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// One for each of `magnitudes` that keeps few bits in a row whose largest is `size`.
PrimExpr count_small(const PrimExpr& magnitudes, const PrimExpr& size) {
  constexpr double kSmallShare = 1.0 / 64;
  return loop::cast(loop::less(magnitudes, size * loop::real(kSmallShare)), ElementType::i32);
}

/// The `step` of a row of `length` numbers, of which `small` keep few bits, or infinity if words cannot hold the row.
/// If each of two rows has at most a quarter of those, half of their products have two precise factors.
PrimExpr checked_step(const PrimExpr& step, const PrimExpr& size, const PrimExpr& small, std::int64_t length) {
  // The product of two steps, or of a step and a weight, must not underflow.
  constexpr double kLeastSize = 0x1p-45;
  const PrimExpr is_in_range =
      loop::both(loop::less(loop::real(kLeastSize), size), loop::less(size, loop::real(INFINITY)));
  const PrimExpr is_even = loop::less(small, loop::integer_literal(small.type(), length / 4 + 1));
  return loop::select(loop::both(is_in_range, is_even), step,
                      loop::select(loop::equal(size, loop::real(0)), step, loop::real(INFINITY)));
}

/// Gives each of some rows in units of its own step, and keeps the steps.
class RowSteps : KernelWriter {
 public:
  RowSteps(Kernel& kernel, const RowsOfHead& rows, std::int64_t largest_code)
      : KernelWriter(kernel),
        rows_(rows),
        largest_code_(static_cast<double>(largest_code)),
        steps_(kernel.scratch(round_up(rows.most, lanes_), rows.worker)),
        coarsest_(builder_.mutable_variable(loop::real(0), "coarsest")) {}

  std::int64_t pitch() const { return round_up(rows_.columns, lanes_); }

  std::vector<PrimExpr> scaled_row(const Dim& key) const {
    std::vector<PrimExpr> vectors;
    PrimExpr sizes = loop::literal({ElementType::f32, lanes_}, 0);
    for (std::int64_t column = 0; column < rows_.columns; column += lanes_) {
      vectors.push_back(load_widened(kernel_, rows_.rows, key, column, {lanes_, rows_.columns - column}));
      sizes = builder_.let(greater_magnitudes(sizes, loop::abs(vectors.back())));
    }
    const PrimExpr size = builder_.let(greatest_magnitude(sizes), "size");
    const PrimExpr factor = builder_.let(factor_to_code(size, largest_code_), "factor");
    const PrimExpr step = builder_.let(size * loop::real(1 / largest_code_), "step");
    builder_.store(steps_, key, step);
    PrimExpr small = loop::literal({ElementType::i32, lanes_}, 0);
    for (PrimExpr& vector : vectors) {
      small = builder_.let(small + count_small(loop::abs(vector), size), "small");
      vector = builder_.let(vector * factor, "scaled");
    }
    const PrimExpr padding = loop::integer_literal({ElementType::i32}, pitch() - rows_.columns);
    builder_.assign(
        coarsest_,
        greater_magnitudes(coarsest_, checked_step(step, size, loop::horizontal_add(small) - padding, rows_.columns)));
    return vectors;
  }

  RowsInWords result(const View& codes) const { return {codes, steps_, builder_.let(coarsest_, "coarsest")}; }

 private:
  const RowsOfHead& rows_;
  double largest_code_;
  PrimExpr steps_;
  PrimExpr coarsest_;
};

}  // namespace

std::int64_t largest_key_word(std::int64_t depth) {
  return static_cast<std::int64_t>(std::sqrt(INT32_MAX / static_cast<double>(depth))) - 1;
}

bool rounds_to_words(const AttentionAccess& access) {
  const Kernel& kernel = access.kernel();
  return kernel.anchor()->has(passes::kMayRoundAttr) && kernel.options().precision == ElementType::i8 &&
         has_fast_words(kernel.options().rounding_target()) && access.depth() % 2 == 0;
}

PrimExpr word_pairs(const PrimExpr& first, const PrimExpr& second, const PrimExpr& factor) {
  const PrimExpr low = rounded_codes(first, factor, ElementType::i32);
  const auto number = [&](int value) { return loop::integer_literal(low.type(), value); };
  const PrimExpr high = loop::shift_left(rounded_codes(second, factor, ElementType::i32), number(16));
  return loop::bit_cast((low & number(0xffff)) | high, first.type());
}

RowsInWords keys_in_words(Kernel& kernel, const RowsOfHead& keys) {
  const int lanes = kernel.lanes();
  const RowSteps steps(kernel, keys, largest_key_word(keys.columns));
  const View copy{kernel.scratch(keys.most * steps.pitch(), keys.worker, ElementType::i16), 0, {steps.pitch(), 1}};
  kernel.builder().for_each("key", keys.count, [&](const Dim& key) {
    const std::vector<PrimExpr> row = steps.scaled_row(key);
    for (std::int64_t i = 0; i < std::ssize(row); ++i) {
      kernel.builder().store(copy.pointer, loop::ramp(copy.at({key, i * lanes}), 1, lanes),
                             rounded_codes(row[i], loop::real(1), ElementType::i16));
    }
  });
  return steps.result(copy);
}

RowsInWords values_in_words(Kernel& kernel, const RowsOfHead& values) {
  loop::Builder& builder = kernel.builder();
  const int lanes = kernel.lanes();
  const RowSteps steps(kernel, values, kLargestValueWord);
  const auto place = [&](const Dim& row, std::int64_t vector) {
    return loop::ramp(row * steps.pitch() + vector * lanes, 1, lanes);
  };
  const PrimExpr copy = kernel.scratch(values.most * steps.pitch(), values.worker);
  // Each column is a result of its own, so one that is faint in every row is stretched to all the codes.
  std::vector<PrimExpr> sizes(steps.pitch() / lanes);
  for (PrimExpr& size : sizes) size = builder.mutable_variable(loop::literal({ElementType::f32, lanes}, 0), "size");
  builder.for_each("key", values.count, [&](const Dim& key) {
    const std::vector<PrimExpr> row = steps.scaled_row(key);
    for (std::int64_t i = 0; i < std::ssize(row); ++i) {
      builder.store(copy, place(key, i), row[i]);
      builder.assign(sizes[i], greater_magnitudes(sizes[i], loop::abs(row[i])));
    }
  });
  RowsInWords result = steps.result({as_pointer(copy, ElementType::i16), 0, {2 * steps.pitch(), 2}});
  result.column_shares = kernel.scratch(steps.pitch(), values.worker);
  std::vector<PrimExpr> factors(sizes.size());
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
    factors[i] = builder.let(factor_to_code(sizes[i], kLargestValueWord), "factor");
    builder.store(result.column_shares, place(0, i), sizes[i] * loop::real(1.0 / kLargestValueWord));
  }
  builder.for_each("pair", ceil_div(values.count, 2), [&](const Dim& pair) {
    // An odd last key is paired with itself, and the copy has no weight.
    const Dim second = builder.let_index(min(2 * pair + 1, values.count - 1), "key");
    for (std::int64_t i = 0; i < std::ssize(sizes); ++i)
      builder.store(copy, place(pair, i),
                    word_pairs(loop::load(copy, place(2 * pair, i)), loop::load(copy, place(second, i)), factors[i]));
  });
  return result;
}

PrimExpr are_faithful(const PrimExpr& of_queries, const RowsInWords& keys, const RowsInWords& values) {
  // A softmax feels the absolute error of a product, which grows with a part that all keys share. Its deviation is at
  // most this many times the product of the steps.
  constexpr double kStepsOfError = 19000;
  constexpr double kLargestError = 0.125;
  return loop::both(loop::less(of_queries * keys.coarsest, loop::real(kLargestError / kStepsOfError)),
                    loop::less(values.coarsest, loop::real(INFINITY)));
}

PrimExpr round_queries(Kernel& kernel, const View& queries, std::int64_t depth, const PrimExpr& to) {
  loop::Builder& builder = kernel.builder();
  const int lanes = kernel.lanes();
  const auto row = [&](const Dim& k) { return loop::ramp(k * queries.strides[0], 1, lanes); };
  const auto given = [&](const Dim& k) { return loop::load(queries.address({0, 0}), row(k)); };
  const PrimExpr size = builder.mutable_variable(loop::literal({ElementType::f32, lanes}, 0), "size");
  builder.for_each("k", depth,
                   [&](const Dim& k) { builder.assign(size, greater_magnitudes(size, loop::abs(given(k)))); });
  const auto largest = static_cast<double>(largest_key_word(depth));
  const PrimExpr factor = builder.let(factor_to_code(size, largest), "factor");
  const PrimExpr small = builder.mutable_variable(loop::literal({ElementType::i32, lanes}, 0), "small");
  builder.for_each("k", depth / 2, [&](const Dim& pair) {
    const PrimExpr first = builder.let(given(2 * pair));
    const PrimExpr second = builder.let(given(2 * pair + 1));
    builder.assign(small, small + (count_small(loop::abs(first), size) + count_small(loop::abs(second), size)));
    builder.store(to, row(pair), word_pairs(first, second, factor));
  });
  const PrimExpr steps = builder.let(size * loop::real(1 / largest), "steps");
  builder.store(to, row(depth / 2), steps);
  return greatest_magnitude(checked_step(steps, size, small, depth));
}

}  // namespace planish::kernels
