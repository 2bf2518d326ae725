// An activation is (code - zero) * step, with a step for each channel. The step and the zero go into the weights and
// the bias, so they cost a product nothing. Weights then get a scale for each output channel.
#include <cmath>

#include "base/convert.h"
#include "compiler/passes/int8.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"

namespace planish::passes {

using namespace graph;

namespace {

constexpr double kHighestCode = 255;
constexpr int kMiddleCode = 128;
constexpr double kTiny = 1e-30;

std::optional<double> number_in(Value value) {
  if (value.stage() != ValueStage::constant || product(value.shape()) != 1) return std::nullopt;
  return convert(precompute(value), ElementType::f64).values<double>()[0];
}

bool is_never_negative(Value value, int depth) {
  constexpr int kDeepest = 12;
  if (const std::optional<double> number = number_in(value)) return *number >= 0;
  const Node& node = value.node();
  if (depth == kDeepest || value.stage() != ValueStage::run) return false;
  const auto holds = [&](Value input) { return is_never_negative(input, depth + 1); };
  if (value.is(ops::kMaximum)) return std::ranges::any_of(node.inputs, holds);
  constexpr std::array kKeepers{&ops::kMinimum, &ops::kReduce, &ops::kPool, &ops::kPad,
                                &ops::kConcat,  &ops::kAdd,    &ops::kMul,  &ops::kDiv};
  const bool keeps_it = node.op->kind == OpKind::view || std::ranges::count(kKeepers, node.op) > 0;
  return keeps_it && std::ranges::all_of(node.inputs, holds);
}

bool is_padded_conv(const Node* node) { return node->op == &ops::kConv && node->get(kWindowAttr).is_padded(); }

/// Rewrites x * factor + shift so that the factor and the shift join those that x ends in.
class Rescaling {
 public:
  /// `ends_at_zero` says that the cast which follows cuts off all below the shift, which makes a ReLU needless.
  Rescaling(const std::set<Value>& exclusive, bool ends_at_zero) : exclusive_(exclusive), ends_at_zero_(ends_at_zero) {}

  /// `factor` must be positive.
  Value apply(Value x, Value factor, Value shift) {
    const Node& node = x.node();
    const bool is_lower = x.is(ops::kMaximum);
    if (exclusive_.contains(x) && (is_lower || x.is(ops::kMinimum)) && node.inputs[1].stage() != ValueStage::run) {
      const Value inner = apply(node.inputs[0], factor, shift);
      if (is_lower && ends_at_zero_ && number_in(node.inputs[1]) == 0.0) return inner;
      const Value limit = node.inputs[1] * factor + shift;
      return is_lower ? ops::maximum(inner, limit) : ops::minimum(inner, limit);
    }
    std::vector<Value> terms;
    collect(x, factor, terms, shift, exclusive_.contains(x));
    for (const Value term : terms) shift = term + shift;
    return shift;
  }

 private:
  void collect(Value x, Value factor, std::vector<Value>& terms, Value& shift, bool is_exclusive) const {
    const Node& node = x.node();
    if (x.stage() != ValueStage::run) {
      shift = shift + x * factor;
    } else if (is_exclusive && node.op == &ops::kAdd) {
      for (const Value input : node.inputs)
        collect(input, factor, terms, shift, exclusive_.contains(input) || is_ours(input));
    } else if (is_exclusive && node.op == &ops::kMul && is_small(node.inputs[1])) {
      terms.push_back(node.inputs[0] * (node.inputs[1] * factor));
    } else {
      terms.push_back(x * factor);
    }
  }

  static bool is_small(Value value) {
    return value.stage() != ValueStage::run && product(value.shape()) == value.dim(-1);
  }
  /// Returns whether this pass made `value`: a product's scaled accumulators, or scaled codes.
  static bool is_ours(Value value) { return value.is(ops::kMul) && value.node().inputs[0].is(ops::kCast); }

  const std::set<Value>& exclusive_;
  bool ends_at_zero_;
};

class Int8Coding final : public OperandCoding {
 public:
  Int8Coding(const std::vector<HostTensor>& ranges, std::int64_t weight_bits)
      : ranges_(ranges), weight_bits_(weight_bits) {}

  Value encode(const LowPrecisionOperand& operand, Value source, const std::set<Value>& exclusive) override {
    const Int8Grid& grid = grids_.emplace(&operand, choose_grid(operand, source.graph())).first->second;
    const auto along = [&](Value vector) { return ops::along(vector, operand.axis, source.rank()); };
    // The cast cuts off the fraction, and saturates.
    const Value shift = grid.padding_code == 0 ? ops::scalar_like(source, 0.5) : grid.zero + 0.5;
    return ops::cast(Rescaling(exclusive, grid.padding_code == 0).apply(source, along(1 / grid.step), shift),
                     ElementType::u8);
  }

  Value decode(const LowPrecisionOperand& operand, Value codes) override {
    const Int8Grid& grid = grids_.at(&operand);
    const Value scaled = ops::cast(codes, ElementType::f32) * grid.step;
    return grid.padding_code == 0 ? scaled : scaled + -grid.zero * grid.step;
  }

  Value multiply(const LowPrecisionOperand& operand, const Node& product, Value codes, Value weights) override {
    const Int8Grid& grid = grids_.at(&operand);
    const std::int64_t groups = product.op == &ops::kConv ? product.get(ops::kGroupsAttr) : 1;
    const Dim& channels = weights.dim(-2);
    const Value grouped = ops::reshape(weights, {planish::product(weights.shape(), 0, weights.rank() - 2), channels,
                                                 groups, weights.dim(-1) / groups});
    const auto by_channel = [&](Value vector) {
      const Value repeated =
          ops::broadcast(ops::with_rank(vector, 2), {channels * groups / vector.dim(0), vector.dim(0)});
      return ops::with_axis(ops::transpose(ops::reshape(repeated, {groups, channels}), {1, 0}), 2);
    };
    const std::int64_t depth = (grouped.dim(0) * channels).constant();
    const auto [levels, scale] = round_weights(grouped * by_channel(grid.step), {0, 1}, weight_bits_, depth);
    // On the mean activation the result is exact, which takes out most of what rounding the weights does.
    const Value bias = ops::sum(ops::sum(grouped, {0}) * by_channel(grid.mean), {1}) -
                       ops::sum(ops::sum(levels, {0}) * by_channel(grid.mean / grid.step + grid.zero), {1}) * scale;
    const Value sums = multiply_codes(product, codes, grid.padding_code,
                                      ops::reshape(ops::cast(levels, ElementType::i8), weights.shape()), weight_bits_);
    return ops::cast(sums, ElementType::f32) * ops::flatten(scale) + ops::flatten(bias);
  }

 private:
  struct Int8Grid {
    Value step;
    Value zero;
    Value mean;
    int padding_code;  ///< The code that pads a convolution. Equals `zero` wherever one is padded.
  };

  Int8Grid choose_grid(const LowPrecisionOperand& operand, Graph& graph) const {
    const HostTensor& measured = ranges_.at(operand.number);
    Attributes attributes{{ops::kCalibratedRangeAttr, static_cast<std::int64_t>(operand.number)},
                          {kElementTypeAttr, ElementType::f32},
                          {kShapeAttr, Shape(measured.shape().begin(), measured.shape().end())},
                          {ops::kLoadAttr, Loader([measured] { return HostTensor(measured); })}};
    const Value ranges = graph.add({&ops::kParameter, {}, std::move(attributes)}).output();
    const Value below = ops::relu(-ops::pick(ranges, 0, 0));
    const Value above = ops::relu(ops::pick(ranges, 0, 1));
    Value deepest = ops::maximum(ops::reduce(Reduction::max, below, {0}), kTiny);
    Value highest = ops::maximum(ops::reduce(Reduction::max, above, {0}), kTiny);
    const bool starts_at_zero = is_never_negative(operand.source, 0);
    const bool is_symmetric = !starts_at_zero && std::ranges::any_of(operand.products, is_padded_conv);
    if (is_symmetric) deepest = highest = ops::maximum(deepest, highest);
    const Value step_for_all = (deepest + highest) / kHighestCode;
    const int padding_code = starts_at_zero ? 0 : kMiddleCode;
    const Value zero = starts_at_zero || is_symmetric ? ops::scalar_like(below, padding_code) : deepest / step_for_all;
    // A channel's step lies between the one that would just fit it and the one for all. Uneven steps make the weights
    // uneven, and a channel that the samples left quiet needs room.
    constexpr double kQuietest = 1.0 / 32;
    const Value share = ops::maximum(ops::maximum(below / deepest, above / highest), kQuietest);
    const Value step = ops::sqrt(share) * step_for_all;
    return {step, ops::with_rank(zero, 1), ops::pick(ranges, 0, 2), padding_code};
  }

  const std::vector<HostTensor>& ranges_;
  std::int64_t weight_bits_;
  std::map<const LowPrecisionOperand*, Int8Grid> grids_;
};

}  // namespace

Int8Weights round_weights(Value weights, const Extents& axes, std::int64_t bits, std::int64_t depth) {
  const double safe = std::floor(INT32_MAX / kHighestCode / static_cast<double>(depth));
  const double highest = std::clamp<double>(safe, 1, (1 << (bits - 1)) - 1);
  const Value scale = ops::maximum(ops::reduce(Reduction::max, ops::abs(weights), axes), kTiny) / highest;
  return {ops::rint(weights / scale), scale};
}

bool is_never_negative(Value value) { return is_never_negative(value, 0); }

std::unique_ptr<OperandCoding> calibrated_int8_coding(const std::vector<HostTensor>& ranges, std::int64_t weight_bits) {
  return std::make_unique<Int8Coding>(ranges, weight_bits);
}

}  // namespace planish::passes
