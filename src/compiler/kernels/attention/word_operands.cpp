#include "compiler/kernels/attention/word_operands.h"

#include <cmath>

#include "compiler/kernels/attention/key_sources.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/passes/allow_rounding.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// Finds the scales of some rows' columns, and then gives each row in units of their steps.
///
/// A huge number leaves the others of its column few bits, even if no query sees its key. Some numbers are that small
/// anyway, so only many in one column or in one row count as a fault.
class ColumnScales : KernelWriter {
 public:
  ColumnScales(Kernel& kernel, const RowsOfHead& rows, std::int64_t largest_code)
      : KernelWriter(kernel),
        rows_(rows),
        largest_code_(static_cast<double>(largest_code)),
        sizes_(kernel.scratch(pitch(), rows.worker)),
        faults_(builder_.mutable_variable(Dim(0), "faults")) {
    std::vector<PrimExpr> sizes(pitch() / lanes_);
    for (PrimExpr& size : sizes) size = builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), "size");
    builder_.for_each("key", rows.count, [&](const Dim& key) {
      for (std::int64_t i = 0; i < std::ssize(sizes); ++i)
        builder_.assign(sizes[i], greater_magnitudes(sizes[i], loop::abs(load(key, i))));
    });
    for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
      builder_.store(sizes_, loop::ramp(Dim(i * lanes_), 1, lanes_), sizes[i]);
      factors_.push_back(builder_.let(factor_to_code(sizes[i], largest_code_), "factor"));
      note_fault(loop::logical_not(are_finite(sizes[i])));
      small_counts_.push_back(builder_.mutable_variable(loop::literal({ElementType::i32, lanes_}, 0), "small"));
      tiny_counts_.push_back(builder_.mutable_variable(loop::literal({ElementType::i32, lanes_}, 0), "tiny"));
    }
  }

  std::int64_t pitch() const { return round_up(rows_.columns, lanes_); }

  std::vector<PrimExpr> scaled_row(const Dim& key) const {
    constexpr double kSmallShare = 1.0 / 128;
    constexpr double kTinyShare = 1.0 / 2048;
    std::vector<PrimExpr> vectors;
    PrimExpr in_row = loop::literal({ElementType::i32, lanes_}, 0);
    for (std::int64_t i = 0; i < std::ssize(factors_); ++i) {
      const PrimExpr given = load(key, i);
      vectors.push_back(builder_.let(given * factors_[i], "scaled"));
      const auto one_if_under = [&](double share) {
        const PrimExpr is_under = loop::less(loop::abs(vectors.back()), loop::real(share * largest_code_));
        return loop::cast(loop::both(loop::less(loop::real(0), loop::abs(given)), is_under), ElementType::i32);
      };
      const PrimExpr counts = builder_.let(one_if_under(kSmallShare), "small");
      builder_.assign(small_counts_[i], small_counts_[i] + counts);
      builder_.assign(tiny_counts_[i], tiny_counts_[i] + one_if_under(kTinyShare));
      in_row = in_row + counts;
    }
    note_fault(loop::less(as_i32(rows_.columns / 2 + 1), loop::horizontal_add(in_row)));
    return vectors;
  }

  RowsInWords result(const View& codes) const {
    constexpr std::int64_t kMostTiny = 4;
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      note_fault(loop::horizontal_max(loop::less(as_i32(rows_.count / 4), small_counts_[i])));
      note_fault(loop::horizontal_max(loop::less(as_i32(kMostTiny), tiny_counts_[i])));
    }
    return {codes, sizes_, builder_.let(loop::equal(faults_, Dim(0)), "faithful")};
  }

 private:
  static PrimExpr as_i32(const Dim& number) { return loop::cast(number, ElementType::i32); }

  PrimExpr load(const Dim& key, std::int64_t vector) const {
    return load_widened(kernel_, rows_.rows, key, vector * lanes_, {lanes_, rows_.columns - vector * lanes_});
  }

  void note_fault(const PrimExpr& condition) const {
    builder_.assign(faults_, loop::select(condition, Dim(1), faults_));
  }

  const RowsOfHead& rows_;
  double largest_code_;
  PrimExpr sizes_;
  PrimExpr faults_;
  std::vector<PrimExpr> factors_;
  std::vector<PrimExpr> small_counts_;  ///< Of each column, among the rows so far.
  std::vector<PrimExpr> tiny_counts_;
};

}  // namespace

PrimExpr are_finite(const PrimExpr& magnitudes) {
  return loop::logical_not(loop::horizontal_max(loop::logical_not(loop::less(magnitudes, loop::real(INFINITY)))));
}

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
  const ColumnScales scales(kernel, keys, largest_key_word(keys.columns));
  const View copy{kernel.scratch(keys.most * scales.pitch(), keys.worker, ElementType::i16), 0, {scales.pitch(), 1}};
  kernel.builder().for_each("key", keys.count, [&](const Dim& key) {
    const std::vector<PrimExpr> row = scales.scaled_row(key);
    for (std::int64_t i = 0; i < std::ssize(row); ++i) {
      kernel.builder().store(copy.pointer, loop::ramp(copy.at({key, i * lanes}), 1, lanes),
                             rounded_codes(row[i], loop::real(1), ElementType::i16));
    }
  });
  return scales.result(copy);
}

RowsInWords values_in_words(Kernel& kernel, const RowsOfHead& values) {
  loop::Builder& builder = kernel.builder();
  const int lanes = kernel.lanes();
  const ColumnScales scales(kernel, values, kLargestValueWord);
  const PrimExpr copy = kernel.scratch(ceil_div(values.most, 2) * scales.pitch(), values.worker);
  builder.for_each("pair", ceil_div(values.count, 2), [&](const Dim& pair) {
    const std::vector<PrimExpr> first = scales.scaled_row(2 * pair);
    // An odd last key is paired with itself, and the copy has no weight.
    const std::vector<PrimExpr> second =
        scales.scaled_row(builder.let_index(min(2 * pair + 1, values.count - 1), "key"));
    for (std::int64_t i = 0; i < std::ssize(first); ++i) {
      builder.store(copy, loop::ramp(pair * scales.pitch() + i * lanes, 1, lanes),
                    word_pairs(first[i], second[i], loop::real(1)));
    }
  });
  return scales.result({as_pointer(copy, ElementType::i16), 0, {2 * scales.pitch(), 2}});
}

PrimExpr round_queries(Kernel& kernel, const View& queries, std::int64_t depth, const RowsInWords& keys,
                       const PrimExpr& to) {
  loop::Builder& builder = kernel.builder();
  const int lanes = kernel.lanes();
  const auto scaled = [&](const Dim& k) {
    return loop::load(queries.pointer, loop::ramp(queries.at({k, 0}), 1, lanes)) * loop::load(keys.sizes, k);
  };
  const PrimExpr size = builder.mutable_variable(loop::literal({ElementType::f32, lanes}, 0), "size");
  builder.for_each("k", depth / 2, [&](const Dim& pair) {
    const PrimExpr of_pair = greater_magnitudes(loop::abs(scaled(2 * pair)), loop::abs(scaled(2 * pair + 1)));
    builder.assign(size, greater_magnitudes(size, of_pair));
  });
  const auto largest = static_cast<double>(largest_key_word(depth));
  const PrimExpr factor = builder.let(factor_to_code(size, largest), "factor");
  builder.for_each("k", depth / 2, [&](const Dim& pair) {
    builder.store(to, loop::ramp(pair * queries.strides[0], 1, lanes),
                  word_pairs(scaled(2 * pair), scaled(2 * pair + 1), factor));
  });
  return builder.let(size * loop::real(1 / (largest * largest)), "step");
}

}  // namespace planish::kernels
