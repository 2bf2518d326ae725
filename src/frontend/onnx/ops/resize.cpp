// Resampling on a regular grid, one axis at a time. Coordinates are f64, and weights have the type of the data.

#include "base/convert.h"
#include "base/order.h"
#include "frontend/onnx/ops/families.h"
#include "frontend/onnx/types.h"
#include "graph/interpreter.h"

namespace planish::frontend::onnx {
namespace {

/// The scale is a fraction, so that coordinates that are whole numbers come out as such.
struct Scaling {
  Dim size;
  Value numerator;
  Value denominator;
  std::optional<std::int64_t> whole_factor = {};
  Value crop_start = {};
  Value crop_end = {};
};

Value real_size(Graph& graph, const Dim& size) { return size_as(graph, size, DType::f64); }

Scaling by_fraction(Graph& graph, const Dim& size, const Dim& numerator, const Dim& denominator) {
  Scaling scaling{size, real_size(graph, numerator), real_size(graph, denominator)};
  const Dim factor = denominator == 0 ? 0 : numerator / denominator;
  if (factor.is_constant() && factor * denominator == numerator) scaling.whole_factor = factor.constant();
  return scaling;
}

Scaling by_scale(const Dim& extent, Value scale) {
  Graph& graph = scale.graph();
  if (scale.stage() != graph::Stage::run) {
    // A scale such as 1/300 was rounded to f32 on its way into the file.
    constexpr std::int64_t kLargestDenominator = 1024;
    const float given = convert(precompute(scale), DType::f32).values<float>()[0];
    if (std::isnan(given) || given <= 0 || given >= 0x1p24)
      throw UserError("a scale is {}, but must be positive", given);
    for (std::int64_t denominator = 1; denominator <= kLargestDenominator; ++denominator) {
      const double numerator = std::round(static_cast<double>(given) * static_cast<double>(denominator));
      if (static_cast<float>(numerator / static_cast<double>(denominator)) != given) continue;
      const auto whole = static_cast<std::int64_t>(numerator);
      return by_fraction(graph, extent * whole / denominator, whole, denominator);
    }
  }
  check(less(0, scale), "a scale must be positive");
  return {measure(size_as(graph, extent, scale.dtype()) * scale), cast(scale, DType::f64), real_size(graph, 1)};
}

std::vector<Scaling> by_sizes(const Call& call, const Shape& extents) {
  Graph& graph = call.graph();
  const Shape wanted = call.required_sizes("sizes", 3);
  if (wanted.size() != extents.size()) throw UserError("expected {} sizes, got {}", extents.size(), wanted.size());
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Scaling> scalings(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) scalings[i] = by_fraction(graph, wanted[i], wanted[i], extents[i]);
  if (policy == "stretch" || scalings.empty()) return scalings;
  Value common = scalings[0].numerator / scalings[0].denominator;
  for (const Scaling& scaling : scalings) {
    const Value own = scaling.numerator / scaling.denominator;
    common = policy == "not_larger" ? minimum(common, own) : maximum(common, own);
  }
  for (std::size_t i = 0; i < wanted.size(); ++i)
    scalings[i] = {measure(common * real_size(graph, extents[i]) + 0.5), common, real_size(graph, 1)};
  return scalings;
}

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  std::string rounding = "floor";
};

/// Where along the input each output lies.
Value source_coordinates(const Method& method, const Dim& extent, const Scaling& scaling) {
  Graph& graph = scaling.numerator.graph();
  const Value at = cast(iota(graph, scaling.size), DType::f64);
  const Value input = real_size(graph, extent);
  const Value output = real_size(graph, scaling.size);
  const auto unscaled = [&](Value x) { return x * scaling.denominator / scaling.numerator; };
  const std::string& kind = method.coordinates;
  if (kind == "asymmetric") return unscaled(at);
  if (kind == "tf_half_pixel_for_nn") return unscaled(at + 0.5);
  if (kind == "align_corners") return at * (input - 1) / maximum(output - 1, 1);
  if (kind == "tf_crop_and_resize") {
    const Value along_crop = select(equal(output, 1), 0.5, at / (output - 1));
    return (scaling.crop_start + along_crop * (scaling.crop_end - scaling.crop_start)) * (input - 1);
  }
  const Value centres = unscaled(at + 0.5) - 0.5;
  if (kind == "pytorch_half_pixel") return select(equal(output, 1), 0, centres);
  return kind == "half_pixel" ? centres : centres + (input - unscaled(output)) / 2;
}

Value nearest(const Method& method, Value x, int axis, const Scaling& scaling, Value coordinates) {
  const bool repeats = (method.coordinates == "asymmetric" && method.rounding == "floor") ||
                       (method.coordinates == "half_pixel" && method.rounding.starts_with("round"));
  if (repeats && scaling.whole_factor) {
    const Shape before = axes_of(x, 0, axis);
    const Shape after = axes_of(x, axis + 1);
    return reshape(broadcast(with_axis(x, axis + 1), joined({{*scaling.whole_factor}, after})),
                   joined({before, {scaling.size}, after}));
  }
  if (method.rounding == "round_prefer_floor") coordinates = ceil(coordinates - 0.5);
  if (method.rounding == "round_prefer_ceil") coordinates = coordinates + 0.5;
  return gather(x, cast(method.rounding == "ceil" ? ceil(coordinates) : floor(coordinates), DType::i64), axis);
}

Value interpolated(const Call& call, const Method& method, Value x, int axis, const Scaling& scaling,
                   Value coordinates) {
  Graph& graph = call.graph();
  const bool is_cubic = method.mode == "cubic";
  const int support = is_cubic ? 2 : 1;
  // Antialiasing stretches the filter when the image shrinks.
  const Value stretch =
      call.flag("antialias") ? maximum(scaling.denominator / scaling.numerator, 1) : real_size(graph, 1);
  const Dim reach = measure(ceil(stretch * support));
  const Value centres = with_axis(coordinates, 1);
  const Value taps = floor(centres) + cast(iota(graph, reach * 2) - size_as(graph, reach - 1), DType::f64);
  const Value distances = abs(taps - centres) / stretch;
  Value weights = is_cubic ? cubic_weight(distances, call.real("cubic_coeff_a", -0.75)) : relu(1 - distances);
  if (call.flag("exclude_outside"))
    weights = select(less(-1, taps) & less(taps, real_size(graph, x.dim(axis))), weights, 0);
  if (call.flag("exclude_outside") || call.flag("antialias")) weights = weights / sum(weights, {1});
  weights = cast(weights, x.dtype());

  const Value positions = cast(taps, DType::i64);
  if (reach != support) {
    const Value spread_out = reshape(weights, joined({weights.shape(), Shape(x.rank() - axis - 1, 1)}));
    return without_axis(sum(gather(x, positions, axis) * spread_out, {axis + 1}), axis + 1);
  }
  Value total;
  for (int tap = 0; tap < 2 * support; ++tap)
    total =
        plus_optional(gather(x, pick(positions, 1, tap), axis) * along(pick(weights, 1, tap), axis, x.rank()), total);
  return total;
}

Value resized(const Call& call, const Method& method, const Extents& axes, const std::vector<Scaling>& scalings) {
  const DType dtype = call.input(0).dtype();
  const bool is_nearest = method.mode == "nearest";
  Value x =
      is_nearest || is_float(dtype) ? call.input(0) : cast(call.input(0), size_of(dtype) < 4 ? DType::f32 : DType::f64);
  Value is_outside;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Scaling& scaling = scalings[i];
    if (scaling.whole_factor == 1 && !scaling.crop_start) continue;
    const Value coordinates = source_coordinates(method, x.dim(axis), scaling);
    if (scaling.crop_start) {
      const Value beyond =
          along(less(coordinates, 0) | less(real_size(call.graph(), x.dim(axis) - 1), coordinates), axis, x.rank());
      is_outside = is_outside ? is_outside | beyond : beyond;
    }
    x = is_nearest ? nearest(method, x, axis, scaling, coordinates)
                   : interpolated(call, method, x, axis, scaling, coordinates);
  }
  if (is_outside) x = select(is_outside, call.real("extrapolation_value", 0), x);
  if (x.dtype() == dtype) return x;
  const Interval range = integer_range(element_type_of(call.item(0))).value_or(Interval{Interval::kLowest});
  return cast(clamp(rint(x), static_cast<double>(range.low), static_cast<double>(range.high)), dtype);
}

std::vector<Scaling> by_scales(const Shape& extents, Value scales) {
  std::vector<Scaling> scalings;
  scales = reshape(scales, {std::ssize(extents)});
  for (const Dim& extent : extents) scalings.push_back(by_scale(extent, pick(scales, 0, std::ssize(scalings))));
  return scalings;
}

Items upsample(const Call& call) {
  const Value x = call.input(0);
  const auto* given = call.attribute("scales");
  const Value scales =
      given ? constant(call.graph(), Tensor::of(DType::f32, {std::ssize(given->reals)}, given->reals)) : call.input(1);
  return {resized(call, {call.choice("mode", {"nearest", "linear", "bilinear"})}, axes_from(0, x),
                  by_scales(x.shape(), scales))};
}

Items resize(const Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Method method{call.choice("mode", {"nearest", "linear", "cubic"}),
                      call.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})};
  const Value x = call.input(0);
  const Extents axes = call.axes(4, x.rank()).value_or(axes_from(0, x));
  const Shape extents = permuted(x.shape(), axes);
  const bool has_sizes = call.has_input(3) && product(call.input(3).shape()) != 0;
  std::vector<Scaling> scalings = has_sizes ? by_sizes(call, extents) : by_scales(extents, call.input(2));
  for (std::int64_t i = 0; i < std::ssize(axes) && method.coordinates == "tf_crop_and_resize"; ++i) {
    const Value ends = pick(reshape(cast(call.input(1), DType::f64), {2, std::ssize(axes)}), 1, i);
    scalings[i].crop_start = pick(ends, 0, 0);
    scalings[i].crop_end = pick(ends, 0, 1);
  }
  return {resized(call, method, axes, scalings)};
}

}  // namespace

Importers resize_importers() { return {{"Resize", in_f32(resize)}, {"Upsample", in_f32(upsample)}}; }

}  // namespace planish::frontend::onnx
