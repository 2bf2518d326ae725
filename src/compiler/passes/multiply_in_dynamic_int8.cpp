// An activation is low + code * step, where each run finds `low` and `step` from the values themselves. A matmul has a
// pair for each row. A convolution's window spans pixels, so it has a pair for each image.
#include <numeric>

#include "compiler/passes/int8.h"
#include "ir/graph/arithmetic.h"

namespace planish::passes {

using namespace graph;

namespace {

struct DynamicGrid {
  Value low;  ///< Absent if it is zero.
  Value step;
  int padding_code = 0;  ///< The code of zero, wherever a convolution is padded.
};

DynamicGrid find_grid(const Node& product, Value x) {
  constexpr double kSteps = 255;
  constexpr int kMiddle = 128;
  constexpr double kLeastStep = 1e-36;  // A row of zeros needs a step too.
  const bool is_conv = product.op == &ops::kConv;
  Extents axes(is_conv ? x.rank() - 1 : 1);
  std::iota(axes.begin(), axes.end(), x.rank() - std::ssize(axes));
  const auto largest = [&](Value values) { return ops::relu(ops::reduce(Reduction::max, values, axes)); };
  if (is_never_negative(x)) return {.step = largest(x) / kSteps + kLeastStep};
  if (is_conv && product.get(kWindowAttr).is_padded()) {
    const Value step = largest(ops::abs(x)) / (kMiddle - 1) + kLeastStep;
    return {step * -kMiddle, step, kMiddle};
  }
  const Value below = largest(-x);
  return {-below, largest(x) / kSteps + below / kSteps + kLeastStep};
}

/// The operand stays in f32 until a product reads it. Products of one operand then build the same nodes, and the graph
/// keeps those once.
class DynamicInt8Coding final : public OperandCoding {
 public:
  explicit DynamicInt8Coding(std::int64_t weight_bits) : weight_bits_(weight_bits) {}

  Value encode(const LowPrecisionOperand& /*operand*/, Value source, const std::set<Value>& /*exclusive*/) override {
    return source;
  }
  Value decode(const LowPrecisionOperand& /*operand*/, Value codes) override { return codes; }

  Value multiply(const LowPrecisionOperand& /*operand*/, const Node& product, Value x, Value weights) override {
    const auto [low, step, padding_code] = find_grid(product, x);
    const Value density = 1 / step;
    // The cast cuts off the fraction.
    const Value shift = low ? 0.5 - low * density : ops::scalar_like(x, 0.5);
    const Value codes = ops::cast(x * density + shift, ElementType::u8);
    const Value matrix =
        ops::reshape(weights, {planish::product(weights.shape(), 0, weights.rank() - 1), weights.dim(-1)});
    const auto [levels, scale] = round_weights(matrix, {0}, weight_bits_);
    const Value sums = multiply_codes(product, codes, padding_code,
                                      ops::reshape(ops::cast(levels, ElementType::i8), weights.shape()), weight_bits_);
    Value total = ops::cast(sums, ElementType::f32) * step;
    if (low) total = total + low * ops::flatten(ops::sum(levels, {0}));
    return total * ops::flatten(scale);
  }

 private:
  std::int64_t weight_bits_;
};

}  // namespace

std::unique_ptr<OperandCoding> dynamic_int8_coding(std::int64_t weight_bits) {
  return std::make_unique<DynamicInt8Coding>(weight_bits);
}

}  // namespace planish::passes
