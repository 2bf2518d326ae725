// An activation is low + code * step, where each run finds `low` and `step` from the values themselves. A matmul has a
// pair for each row. A convolution's window spans pixels, so it has a pair for each image.
#include <cfloat>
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

/// The elements along `axes` share a grid.
DynamicGrid find_grid(Value x, const Extents& axes, bool is_padded) {
  constexpr double kSteps = 255;
  constexpr int kMiddle = 128;
  constexpr double kLeastStep = FLT_MIN;  // A row of zeros needs a step too, with a finite inverse.
  const auto largest = [&](Value values) { return ops::relu(ops::reduce(Reduction::max, values, axes)); };
  if (is_never_negative(x)) return {.step = largest(x) / kSteps + kLeastStep};
  if (is_padded) {
    const Value step = largest(ops::abs(x)) / (kMiddle - 1) + kLeastStep;
    return {step * -kMiddle, step, kMiddle};
  }
  const Value below = largest(-x);
  return {-below, largest(x) / kSteps + below / kSteps + kLeastStep};
}

std::pair<Value, DynamicGrid> quantize_along(Value x, Extents axes, bool is_padded) {
  // A transposed tensor, such as a picture that comes as planes, is much faster to read as it lies.
  if (x.is(ops::kTranspose)) {
    const Extents& order = x.node().get(ops::kOrderAttr);
    for (std::int64_t& axis : axes) axis = order[axis];
    const auto [codes, grid] = quantize_along(x.node().inputs[0], axes, is_padded);
    const auto turned = [&](Value value) { return value ? ops::transpose(value, order) : value; };
    return {turned(codes), {turned(grid.low), turned(grid.step), grid.padding_code}};
  }
  const DynamicGrid grid = find_grid(x, axes, is_padded);
  const Value density = 1 / grid.step;
  // The cast truncates, so adding a half rounds to the nearest code.
  const Value shift = grid.low ? 0.5 - grid.low * density : ops::scalar_like(x, 0.5);
  return {ops::cast(x * density + shift, ElementType::u8), grid};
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
    const bool is_conv = product.op == &ops::kConv;
    Extents axes(is_conv ? x.rank() - 1 : 1);
    std::iota(axes.begin(), axes.end(), x.rank() - std::ssize(axes));
    const auto [codes, grid] = quantize_along(x, axes, is_conv && product.get(kWindowAttr).is_padded());
    const auto [low, step, padding_code] = grid;
    const Value matrix =
        ops::reshape(weights, {planish::product(weights.shape(), 0, weights.rank() - 1), weights.dim(-1)});
    const auto [levels, scale] = round_weights(matrix, {0}, weight_bits_, matrix.dim(0).constant());
    const Value sums = multiply_codes(product, codes, padding_code,
                                      ops::reshape(ops::cast(levels, ElementType::i8), weights.shape()), weight_bits_);
    // The weights' scale comes first, since a sum of codes times a huge step would overflow where the result does not.
    const Value total = ops::cast(sums, ElementType::f32) * ops::flatten(scale) * step;
    return low ? total + low * (ops::flatten(ops::sum(levels, {0})) * ops::flatten(scale)) : total;
  }

 private:
  std::int64_t weight_bits_;
};

}  // namespace

std::unique_ptr<OperandCoding> dynamic_int8_coding(std::int64_t weight_bits) {
  return std::make_unique<DynamicInt8Coding>(weight_bits);
}

}  // namespace planish::passes
