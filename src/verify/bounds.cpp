#include "verify/bounds.h"

#include <cfloat>

#include "base/quantization.h"
#include "ir/graph/attention.h"
#include "ir/graph/control.h"
#include "ir/graph/reference.h"
#include "ir/graph/resample.h"
#include "ir/graph/state.h"
#include "ir/graph/stored_weights.h"
#include "tosa/types.h"
#include "verify/attention_error.h"
#include "verify/compare.h"
#include "verify/constants.h"
#include "verify/norms.h"

namespace planish::verify {

using namespace graph;

namespace {

constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

struct Precision {
  explicit Precision(ElementType dtype) {
    if (dtype == ElementType::f64) return;
    const tosa::TosaType& type = tosa::type_of(dtype);
    ulp = std::ldexp(1, -type.fraction_bits);
    least_normal = type.least_normal;
    largest = type.largest;
  }

  /// Infinity is the reference's or an overflow's, and NaN stays.
  double lowered(double low, double error) const {
    const double end = std::isinf(low) ? low : low - error;
    return end < -largest ? -kInfinity : (end > largest && std::isfinite(low) ? largest : end);
  }
  double raised(double high, double error) const { return -lowered(-high, error); }

  double ulp = 2 * DBL_EPSILON;  ///< Of 1. In f64 the reference rounds as much as the kernel.
  double least_normal = DBL_MIN;
  double largest = DBL_MAX;
};

/// The error that an element-wise node may have, in ulps, or null if it must be exact. The figures are TOSA's, or lower
/// where TOSA's depend on the operand. A function that TOSA lacks gets the figure of ERF.
std::function<double(double result)> ulps_of(const Node& node) {
  static const std::map<std::string_view, double> kUlps{{"add", 0.5}, {"sub", 0.5}, {"mul", 0.5},
                                                        {"div", 1.5}, {"sqrt", 2},  {"tanh", 12},
                                                        {"floor", 0}, {"rint", 0},  {"fmod", 0}};
  const bool is_function = node.has(ops::kFunctionAttr);
  const std::string_view name = ops::operation_name(node);
  if (name == "exp" || name == "pow") {
    return [slope = name == "exp" ? 2 : 7.5](double result) {
      return 3 + slope * std::abs(std::log(std::max(result, DBL_MIN)));
    };
  }
  const double ulps = kUlps.contains(name) ? kUlps.at(name) : (is_function ? 5 : 0);
  if (ulps == 0 || !is_float(node.types[0].dtype)) return nullptr;
  return [ulps](double) { return ulps; };
}

AllowedRange rounded(const AllowedRange& range, const Node& node) {
  const auto ulps = ulps_of(node);
  if (!ulps) return range;
  const Precision precision(node.types[0].dtype);
  const auto error = [&](double end) {
    return ulps(std::abs(end)) * precision.ulp * std::max(std::abs(end), precision.least_normal);
  };
  return {mapped([&](double low) { return precision.lowered(low, error(low)); }, range.low),
          mapped([&](double high) { return precision.raised(high, error(high)); }, range.high)};
}

AllowedRange around(const HostTensor& centre, const HostTensor& radius, ElementType dtype) {
  const Precision precision(dtype);
  return {mapped([&](double x, double r) { return precision.lowered(x, r); }, in_f64(centre), radius),
          mapped([&](double x, double r) { return precision.raised(x, r); }, in_f64(centre), radius)};
}

AllowedRange within_share_of_largest(const HostTensor& centre, double share, ElementType dtype) {
  double largest = 0;
  const HostTensor sizes = absolute(centre);
  for (const double size : sizes.values<double>()) largest = std::isfinite(size) ? std::max(largest, size) : largest;
  return around(centre, mapped([&](double) { return share * largest; }, sizes), dtype);
}

/// Each element becomes the greatest of those that `set_of` puts it with.
template <class SetOf>
HostTensor greatest_of_sets(const HostTensor& sizes, std::int64_t sets, const SetOf& set_of) {
  std::vector<double> greatest(sets);
  std::int64_t i = 0;
  for (const double size : sizes.values<double>()) {
    double& most = greatest[set_of(i++)];
    most = greater_of(most, size);
  }
  i = 0;
  return mapped([&](double) { return greatest[set_of(i++)]; }, sizes);
}

bool sums(const Node& node) {
  if (node.op == &ops::kResample) return static_cast<bool>(ops::ResampleTaps::of(node)[0].weights);
  if (node.op == &ops::kReduce || node.op == &ops::kPool || node.op == &ops::kCumulative)
    return node.get(kReductionAttr) != Reduction::max;
  return node.op == &ops::kConv || node.op == &ops::kMatmul || ops::is_vendor_product(node);
}

/// How many terms each result has.
double length_of(const Node& node, const SizeValues& sizes) {
  const auto count = [&](const Dim& size) {
    return static_cast<double>(std::max<std::int64_t>(size.evaluate(sizes), 1));
  };
  if (node.op == &ops::kResample) {
    // The sums along the axes are nested, so their errors add up.
    Dim taps = 0;
    for (const ops::ResampleTaps& axis : ops::ResampleTaps::of(node)) taps += axis.count;
    return count(taps);
  }
  const Shape& shape = node.inputs.back().shape();
  if (node.op == &ops::kConv) return count(product(shape, 0, shape.size() - 1));
  if (node.op == &ops::kPool) return count(node.get(kWindowAttr).taps());
  if (node.op == &ops::kReduce) return count(product(shape)) / count(product(node.types[0].shape));
  return count(node.op == &ops::kCumulative ? shape[1] : node.inputs[0].dim(-1));
}

}  // namespace

std::string_view Liberties::name_of_bound() const {
  if (pairs_products || (takes_words && mixes_pixels))
    return mixes_pixels ? "norms of the channels' largest inputs and of the filter" : "norms of the row and the column";
  return mixes_pixels ? "each channel's largest input" : "";
}

HostTensor Bounds::apply(const Node& node, std::vector<HostTensor> inputs) {
  // Callers put magnitudes in place of a product's factors. The experts stay those that the run chose.
  if (const Value experts = ops::reads_stored_weights(node) ? ops::stored_weights_of(node).experts : Value())
    inputs = {inputs[0], inputs[1], reference(experts)};
  return node.op->reference({node, inputs, sizes_})[0];
}

std::vector<HostTensor> Bounds::operands_of(const Node& node) {
  std::vector<HostTensor> operands(node.inputs.size());
  std::ranges::transform(node.inputs, operands.begin(), [&](Value input) { return reference(input); });
  return operands;
}

bool Bounds::has_exact_operands(const Node& node, Allowance allowance) {
  return std::ranges::none_of(node.inputs, [&](Value input) { return range(input, allowance).has_value(); });
}

const HostTensor& Bounds::reference(Value value) {
  if (stored_.contains(value)) return stored_.at(value);
  if (references_.contains(value)) return references_.at(value);
  if (value.stage() != ValueStage::run) return references_[value] = Unfolded().value_of(value);
  const Node& node = value.node();
  int result = 0;
  for (const HostTensor& tensor : node.op->reference({node, operands_of(node), sizes_}))
    references_[node.output(result++)] = tensor;
  nodes_.push_back(&node);
  return references_.at(value);
}

const std::optional<AllowedRange>& Bounds::range(Value value, Allowance allowance) {
  const std::pair key(value, allowance);
  if (!ranges_.contains(key))
    ranges_[key] =
        stored_.contains(value) || value.stage() != ValueStage::run ? std::nullopt : derive(value, allowance);
  return ranges_.at(key);
}

AllowedRange Bounds::range_or_point(Value value, Allowance allowance) {
  if (const std::optional<AllowedRange>& known = range(value, allowance)) return *known;
  const HostTensor point = in_f64(reference(value));
  return {point, point};
}

std::optional<AllowedRange> Bounds::derive(Value value, Allowance allowance) {
  const Node& node = value.node();
  // A write only moves its rows, or rounds them as the reference does. Its kernel may have computed them, though.
  if (node.op == &ops::kWriteRows)
    return range(node.inputs[1], allowance) ? std::optional(of_ends(node, allowance)) : std::nullopt;
  const OpKind kind = node.op->kind;
  if (is_float(value.dtype())) {
    const bool rounds = liberties_.rounds_operands;
    if (node.op == &ops::kMatmul && liberties_.takes_words) return of_word_products(node, allowance);
    if (node.op == &ops::kMatmul && rounds) return of_byte_products(node, allowance);
    if (sums(node)) return of_sums(node, allowance);
    if (node.op == &ops::kAttention)
      return around(
          reference(value),
          attention_error({node, operands_of(node), sizes_}, reference(value), liberties_.type_in_attention()),
          value.dtype());
    // TOSA has no bound for these.
    if (kind == OpKind::opaque || kind == OpKind::control || node.op == &ops::kGather) {
      // A region may chain many products that round their activations.
      const double of_rounding = liberties_.takes_words ? 1e-3 : (kind == OpKind::control ? 0.1 : 2e-2);
      const double least = rounds ? of_rounding : 1e-4;
      return within_share_of_largest(reference(value), std::max(least, 8 * Precision(value.dtype()).ulp),
                                     value.dtype());
    }
  }
  if (has_exact_operands(node, allowance)) {
    if (kind != OpKind::elementwise || !ulps_of(node)) return std::nullopt;
    return rounded({in_f64(reference(value)), in_f64(reference(value))}, node);
  }
  if (value.dtype() == ElementType::c64) return AllowedRange{};
  return kind == OpKind::elementwise ? rounded(of_corners(node, allowance), node) : of_ends(node, allowance);
}

/// Bounds a node that only moves elements or rises with each of them, by applying it to both ends of its operands.
AllowedRange Bounds::of_ends(const Node& node, Allowance allowance) {
  const auto at = [&](HostTensor AllowedRange::* end) {
    std::vector<HostTensor> inputs;
    for (const Value input : node.inputs) {
      const std::optional<AllowedRange>& known = range(input, allowance);
      inputs.push_back(known ? (*known).*end : reference(input));
      inputs.back() = convert(inputs.back(), is_float(input.dtype()) ? ElementType::f64 : input.dtype());
    }
    return in_f64(apply(node, inputs));
  };
  return {at(&AllowedRange::low), at(&AllowedRange::high)};
}

/// An element-wise function has its extremes where each operand is at one of its ends, but for the cases below.
AllowedRange Bounds::of_corners(const Node& node, Allowance allowance) {
  const HostTensor centre = in_f64(reference(node.output()));
  AllowedRange hull{centre, centre};
  std::vector<AllowedRange> operands;
  unsigned inexact = 0;
  for (const Value input : node.inputs) {
    if (range(input, allowance)) inexact |= 1U << operands.size();
    const AllowedRange own = range_or_point(input, allowance);
    operands.push_back({broadcast_elements(own.low, centre.shape()), broadcast_elements(own.high, centre.shape())});
  }
  const auto include = [&](const HostTensor& values) {
    hull = {mapped([](double a, double b) { return -greater_of(-a, -b); }, hull.low, values),
            mapped(greater_of<double>, hull.high, values)};
  };
  const auto include_where = [&](const AllowedRange& operand, const auto& value_for) {
    include(mapped(value_for, centre, operand.low, operand.high));
  };
  for (unsigned corner = 0; corner <= inexact; ++corner) {
    if ((corner & ~inexact) != 0) continue;
    std::vector<HostTensor> inputs;
    for (const Value input : node.inputs) {
      const std::size_t i = inputs.size();
      const HostTensor& end = (corner >> i & 1U) != 0 ? operands[i].high : operands[i].low;
      inputs.push_back((inexact >> i & 1U) == 0
                           ? reference(input)
                           : convert(end, is_float(input.dtype()) ? ElementType::f64 : input.dtype()));
    }
    if (node.op != &ops::kBitCast) include(in_f64(apply(node, inputs)));
  }

  const std::string_view name = ops::operation_name(node);
  const bool jumps =
      name == "fmod" || node.op == &ops::kBitCast || (is_integer(node.inputs[0].dtype()) && node.op != &ops::kCast);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if ((inexact >> i & 1U) == 0) continue;
    include_where(operands[i], [&](double x, double low, double high) {
      const bool has_pole =
          low < 0 && high > 0 && ((name == "div" && i == 1) || name == "atan2" || (name == "pow" && i == 0));
      const bool turns = (name == "sin" || name == "cos" || name == "tan") && high - low > 1e-4;
      return std::isnan(low) || std::isnan(high) || has_pole || turns || (jumps && low != high) ? kUnknown : x;
    });
  }
  if (name == "abs" || name == "cosh")
    include_where(operands[0],
                  [&](double x, double low, double high) { return low < 0 && high > 0 ? (name == "abs" ? 0 : 1) : x; });
  if (name == "equal") {
    include(mapped([](double x, double a_low, double a_high, double b_low,
                      double b_high) { return a_low <= b_high && b_low <= a_high ? 1 : x; },
                   centre, operands[0].low, operands[0].high, operands[1].low, operands[1].high));
  }
  return hull;
}

/// The node applied to `sizes`, none of which is negative.
HostTensor Bounds::sum_of_terms(const Node& node, const std::vector<HostTensor>& sizes) {
  if (!liberties_.mixes_pixels) return apply(node, sizes);
  // As TOSA does for a convolution that does not ask for a local bound, but by channel. Padding is mixed in too.
  const std::int64_t channels = sizes[0].shape().back();
  const HostTensor greatest = greatest_of_sets(sizes[0], channels, [&](std::int64_t i) { return i % channels; });
  const std::span<const double> weights = sizes[1].values<double>();
  const std::int64_t filters = sizes[1].shape().back();
  std::vector<double> totals(filters);
  for (std::int64_t row = 0; greatest.size() > 0 && row * filters < std::ssize(weights); ++row)
    add_scaled_row(totals.data(), greatest.values<double>()[row % channels], &weights[row * filters], filters);
  std::int64_t i = 0;
  return mapped([&](double) { return totals[i++ % filters]; }, reference(node.output()));
}

/// What scales the error of a sum. For TOSA that is the node applied to the absolute values of its operands.
const HostTensor& Bounds::magnitude(const Node& node) {
  if (magnitudes_.contains(&node)) return magnitudes_.at(&node);
  std::vector<HostTensor> sizes = operands_of(node);
  for (HostTensor& size : sizes) size = absolute(size);
  if (!liberties_.pairs_products && !liberties_.takes_words) return magnitudes_[&node] = sum_of_terms(node, sizes);
  return magnitudes_[&node] = products_of_norms(
             sizes[0], sizes[1],
             [&](const HostTensor& left, const HostTensor& right) { return sum_of_terms(node, {left, right}); });
}

AllowedRange Bounds::of_sums(const Node& node, Allowance allowance) {
  const auto furthest = [&](Value input) {
    const AllowedRange own = range_or_point(input, allowance);
    return mapped([](double x, double low, double high) { return std::abs(x) + greater_of(x - low, high - x); },
                  in_f64(reference(input)), own.low, own.high);
  };
  const HostTensor& near = magnitude(node);
  HostTensor far = near;
  if (!has_exact_operands(node, allowance)) {
    std::vector<HostTensor> inputs(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), furthest);
    far = apply(node, inputs);
  }
  const double length = length_of(node, sizes_);
  // A long sum of like terms, as in a mean, can round the same way each time.
  const bool averages_out = allowance == Allowance::on_average && node.inputs.size() >= 2;
  double units = averages_out ? std::sqrt(1.6 * length) : 2 * length;
  // Winograd's words are off by steps of about 2^-15 of their norms, and those errors are taken to be independent.
  if (liberties_.takes_words && node.op == &ops::kConv) units += (averages_out ? 0x1p-15 : 0x1p-12) / (FLT_EPSILON / 2);
  const Precision precision(node.types[0].dtype);
  const auto radius = [&](double exact, double bound) {
    const double error = units * std::max(bound * precision.ulp / 2, precision.least_normal);
    return bound + error > precision.largest ? kUnknown : bound - exact + error;
  };
  return around(reference(node.output()), mapped(radius, near, far), node.types[0].dtype);
}

/// Bounds a product of words. A step of either side is at most 2^-14 of its norm, and the errors are taken to be
/// independent.
AllowedRange Bounds::of_word_products(const Node& node, Allowance allowance) {
  constexpr double kOutlier = 4;
  if (!magnitudes_.contains(&node)) {
    const HostTensor x = in_f64(reference(node.inputs[0]));
    const HostTensor weights = in_f64(reference(node.inputs[1]));
    const std::int64_t depth = x.shape().back();
    std::vector<double> squares(x.size() / depth);
    for (std::int64_t i = 0; i < x.size(); ++i) squares[i / depth] += x.values<double>()[i] * x.values<double>()[i];
    std::int64_t i = 0;
    magnitudes_[&node] = apply(node, {mapped([&](double) { return squares[i++ / depth]; }, x),
                                      mapped([](double weight) { return weight * weight; }, weights)});
  }
  const double factor = (allowance == Allowance::each ? kOutlier : 1) * 0x1p-15;
  return around(reference(node.output()),
                mapped([&](double squares) { return factor * std::sqrt(squares); }, magnitudes_.at(&node)),
                ElementType::f32);
}

/// Bounds a product that rounds its activations to 8 bits, which TOSA does not cover. Each activation is off by up to
/// a step of its sub-block, and the errors are taken to be independent.
AllowedRange Bounds::of_byte_products(const Node& node, Allowance allowance) {
  constexpr double kSteps = 127;
  constexpr double kOutlier = 4;
  if (!magnitudes_.contains(&node)) {
    const HostTensor sizes = absolute(reference(node.inputs[0]));
    const HostTensor greatest =
        greatest_of_sets(sizes, sizes.size(), [](std::int64_t i) { return i / kSubblockLength; });
    const auto square = [](double x) { return x * x; };
    magnitudes_[&node] = apply(node, {mapped(square, greatest), mapped(square, in_f64(reference(node.inputs[1])))});
  }
  const double factor = (allowance == Allowance::each ? kOutlier : 1) / kSteps;
  return around(reference(node.output()),
                mapped([&](double squares) { return factor * std::sqrt(squares); }, magnitudes_.at(&node)),
                ElementType::f32);
}

}  // namespace planish::verify
