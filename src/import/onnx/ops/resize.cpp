// Resampling on a regular grid. Coordinates are f64, and weights have the type of the data.

#include "base/convert.h"
#include "base/order.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/resample.h"

namespace planish::importer::onnx {
namespace {

/// The scale is a fraction, so that coordinates that are whole numbers come out as such.
struct Scaling {
  Dim size;
  Value numerator;
  Value denominator;
  std::optional<std::int64_t> whole_factor = {};
  bool is_fraction = false;   ///< The numerator and the denominator are whole numbers.
  bool is_from_size = false;  ///< The scale is the ratio of the sizes.
  Value crop_start = {};
  Value crop_end = {};
};

Value real_size(Graph& graph, const Dim& size) { return size_as(graph, size, ElementType::f64); }

/// Rounds an f64 as arithmetic in f32 would have.
Value in_single(Value x) { return cast(cast(x, ElementType::f32), ElementType::f64); }

Scaling by_fraction(Graph& graph, const Dim& size, const Dim& numerator, const Dim& denominator) {
  Scaling scaling{size, real_size(graph, numerator), real_size(graph, denominator)};
  scaling.is_fraction = true;
  const Dim factor = denominator == 0 ? 0 : numerator / denominator;
  if (factor.is_constant() && factor * denominator == numerator) scaling.whole_factor = factor.constant();
  return scaling;
}

/// Recovers the numerator and the denominator of a scale such as 1/300, which the file holds rounded to f32.
std::optional<std::pair<std::int64_t, std::int64_t>> simple_fraction(float scale) {
  constexpr std::int64_t kLargestDenominator = 1024;
  for (std::int64_t denominator = 1; denominator <= kLargestDenominator; ++denominator) {
    const double numerator = std::round(static_cast<double>(scale) * static_cast<double>(denominator));
    if (static_cast<float>(numerator / static_cast<double>(denominator)) == scale)
      return std::pair(static_cast<std::int64_t>(numerator), denominator);
  }
  return std::nullopt;
}

/// The size as ONNX Runtime has it: the product in f32, rounded down.
Dim rounded_product(const Dim& extent, Value scale) {
  return measure(in_single(in_single(real_size(scale.graph(), extent)) * cast(scale, ElementType::f64)));
}

/// `rounded_product` as a symbolic size, where f32's rounding cannot move the product across a whole number.
std::optional<Dim> exact_product(Graph& graph, const Dim& extent, float scale, std::int64_t numerator,
                                 std::int64_t denominator) {
  const double exact = static_cast<double>(numerator) / static_cast<double>(denominator);
  // A product that is a whole number survives a scale that is too small by a quarter of an f32 ulp. Any other product
  // is at least 1 / denominator below the next whole number, a gap that must exceed the rounding error.
  if (extent.is_constant() || scale < exact * (1 - 0x1p-25)) return std::nullopt;
  const Dim scaled = extent * numerator;
  const Dim delicate = scale == exact ? scaled : (scaled % denominator == 0 ? scaled / denominator : scaled) * 2 + 1;
  if (!assume_exact(graph, delicate, ElementType::f32) || !assume_exact(graph, extent, ElementType::f32))
    return std::nullopt;
  return scaled / denominator;
}

Scaling by_scale(const Dim& extent, Value scale) {
  Graph& graph = scale.graph();
  if (scale.stage() != graph::ValueStage::run) {
    const float given = convert(precompute(scale), ElementType::f32).values<float>()[0];
    if (std::isnan(given) || given <= 0 || given >= 0x1p24)
      throw UserError("a scale is {}, but must be positive", given);
    if (given == 1) return by_fraction(graph, extent, 1, 1);
    scale = filled(graph, ElementType::f32, {}, given);
    if (const auto fraction = simple_fraction(given)) {
      const auto [numerator, denominator] = *fraction;
      const std::optional<Dim> size = exact_product(graph, extent, given, numerator, denominator);
      Scaling scaling = by_fraction(graph, size ? *size : rounded_product(extent, scale), numerator, denominator);
      if (scaling.size != extent * scaling.whole_factor.value_or(0)) scaling.whole_factor.reset();
      return scaling;
    }
  }
  check(less(0, scale) & less(scale, INFINITY), "a scale must be positive");
  return {rounded_product(extent, scale), cast(scale, ElementType::f64), real_size(graph, 1)};
}

std::vector<Scaling> by_sizes(const Call& call, const Shape& extents, const std::string& policy) {
  Graph& graph = call.graph();
  const Shape wanted = call.required_sizes("sizes", 3, false, std::ssize(extents));
  if (wanted.size() != extents.size()) throw UserError("expected {} sizes, got {}", extents.size(), wanted.size());
  std::vector<Scaling> scalings(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    scalings[i] = by_fraction(graph, wanted[i], wanted[i], extents[i]);
    scalings[i].is_from_size = true;
  }
  if (policy == "stretch" || scalings.empty()) return scalings;
  Value common = scalings[0].numerator / scalings[0].denominator;
  for (const Scaling& scaling : scalings) {
    const Value own = scaling.numerator / scaling.denominator;
    common = policy == "not_larger" ? minimum(common, own) : maximum(common, own);
  }
  for (std::size_t i = 0; i < wanted.size(); ++i)
    scalings[i] = {measure(in_single(in_single(common) * real_size(graph, extents[i])) + 0.5), common,
                   real_size(graph, 1)};
  return scalings;
}

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  /// As `nearest_mode`, or "simple" for opset 10: positions round up where an axis shrinks, and down where it grows.
  std::string rounding = "floor";
  bool antialias = false;
  bool excludes_outside = false;
  double sharpness = 0;
  double outside = 0;  ///< The value beyond the edges of a crop.
};

/// Where along the input each output lies.
Value source_coordinates(const Method& method, const Dim& extent, const Scaling& scaling) {
  Graph& graph = scaling.numerator.graph();
  const Value at = cast(iota(graph, scaling.size), ElementType::f64);
  const Value input = real_size(graph, extent);
  const Value output = real_size(graph, scaling.size);
  const auto unscaled = [&](Value x) { return x * scaling.denominator / scaling.numerator; };
  const std::string& kind = method.coordinates;
  if (kind == "asymmetric" || kind == "tf_half_pixel_for_nn") {
    const Value from = kind == "asymmetric" ? at : at + 0.5;
    if (method.mode != "nearest") return unscaled(from);
    // For nearest, the rounding decides which element is taken. A scale that is a known fraction is applied exactly.
    // Any other is divided by in f32, which restores the whole-number positions that rounding the scale disturbed.
    const Value scale = in_single(scaling.numerator / scaling.denominator);
    const Value quotient = in_single(from / scale);
    const Value position = scaling.is_fraction ? unscaled(from) : quotient;
    return method.rounding == "simple" ? select(less(scale, 1), ceil(quotient), position) : position;
  }
  if (kind == "align_corners") return at * (input - 1) / maximum(output - 1, 1);
  if (kind == "tf_crop_and_resize") {
    const Value along_crop = select(equal(output, 1), 0.5, at / (output - 1));
    const Value position = (scaling.crop_start + along_crop * (scaling.crop_end - scaling.crop_start)) * (input - 1);
    // The crop's ends were rounded to f32, which must not decide a tie.
    return method.mode == "nearest" ? in_single(position) : position;
  }
  const Value centres = unscaled(at + 0.5) - 0.5;
  if (kind == "pytorch_half_pixel") return select(equal(output, 1), 0, centres);
  return kind == "half_pixel" ? centres : centres + (input - unscaled(output)) / 2;
}

/// The input that each output is a copy of.
Value nearest_positions(const Method& method, const Scaling& scaling, Value coordinates) {
  const bool repeats =
      (method.coordinates == "asymmetric" && (method.rounding == "floor" || method.rounding == "simple")) ||
      (method.coordinates == "half_pixel" && method.rounding.starts_with("round"));
  // Repeating each input needs no coordinates in f64, which some GPUs lack.
  if (repeats && scaling.whole_factor)
    return iota(coordinates.graph(), scaling.size) / size_as(coordinates.graph(), *scaling.whole_factor);
  if (method.rounding == "round_prefer_floor") coordinates = ceil(coordinates - 0.5);
  if (method.rounding == "round_prefer_ceil") coordinates = coordinates + 0.5;
  return cast(method.rounding == "ceil" ? ceil(coordinates) : floor(coordinates), ElementType::i64);
}

Value clamped_to(Value positions, const Dim& extent) {
  return maximum(minimum(positions, size_as(positions.graph(), extent - 1)), 0);
}

/// The taps of a linear or a cubic filter, with weights of type `dtype`.
ResampledAxis filter_taps(const Method& method, Value x, int axis, const Scaling& scaling, Value coordinates,
                          ElementType dtype) {
  Graph& graph = x.graph();
  const bool is_cubic = method.mode == "cubic";
  const int support = is_cubic ? 2 : 1;
  // Antialiasing stretches the filter when the image shrinks.
  const Value stretch = method.antialias ? maximum(scaling.denominator / scaling.numerator, 1) : real_size(graph, 1);
  const Dim reach = measure(ceil(stretch * support));
  const Value centres = with_axis(coordinates, 0);
  const Value taps =
      floor(centres) + cast(positions_along(graph, reach * 2, 0, 2) - size_as(graph, reach - 1), ElementType::f64);
  const Value distances = abs(taps - centres) / stretch;
  Value weights = is_cubic ? cubic_weight(distances, method.sharpness) : relu(1 - distances);
  if (method.excludes_outside) weights = select(less(-1, taps) & less(taps, real_size(graph, x.dim(axis))), weights, 0);
  if (method.excludes_outside || method.antialias) weights = weights / sum(weights, {0});
  return {axis, clamped_to(cast(taps, ElementType::i64), x.dim(axis)), cast(weights, dtype)};
}

/// The last two axes, such as an image's height and width, are resampled together, and the others one by one.
Value resampled(Value x, std::vector<ResampledAxis> axes) {
  std::ranges::sort(axes, {}, &ResampledAxis::axis);
  const bool ends_in_pair = axes.size() > 1 && axes[axes.size() - 2].axis + 1 == axes.back().axis;
  const auto singles_end = axes.end() - (ends_in_pair ? 2 : 0);
  for (auto single = axes.begin(); single != singles_end; ++single) x = resample(x, {*single});
  return ends_in_pair ? resample(x, {singles_end, axes.end()}) : x;
}

/// As `resampled`, but skips the first of `axes`, the batch, in a run in which that keeps its size. A model that gives
/// a fixed size for a free batch would otherwise make a pass over its input only to copy it.
Value resampled_beside_batch(Value x, const std::vector<ResampledAxis>& axes) {
  const auto within = [&](Region& region, Value operand, std::size_t first) {
    std::vector<ResampledAxis> own;
    for (const auto& [axis, positions, weights] : std::span(axes).subspan(first))
      own.push_back({axis, region(positions), weights ? region(weights) : Value()});
    return Values{resampled(operand, own)};
  };
  const Dim batch = axes[0].positions.dim(1);
  Region then(x.graph());
  Region otherwise(x.graph());
  const Values skipping = within(then, slice(then(x), 0, 0, batch), 1);
  const Values whole = within(otherwise, otherwise(x), 0);
  return branch(x.graph(), Condition::equal(x.dim(0), batch).as_number(), then, skipping, otherwise, whole)[0];
}

/// A bool that says whether no size changes. PyTorch and ONNX Runtime then copy the input, even for a scale such as
/// 1.1. The Value is empty if some size is sure to change, or if copying would give the same result.
Value keeps_sizes(Value x, const Extents& axes, const std::vector<Scaling>& scalings) {
  Value keeps;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Scaling& scaling = scalings[i];
    const Dim& extent = x.dim(static_cast<int>(axes[i]));
    if (scaling.whole_factor == 1) continue;
    if (scaling.crop_start || scaling.whole_factor || scaling.is_from_size ||
        provably_at_most(extent + 1, scaling.size) || provably_at_most(scaling.size + 1, extent))
      return {};
    const Value same = equal(size_as(x.graph(), extent), size_as(x.graph(), scaling.size));
    keeps = keeps ? keeps & same : same;
  }
  return keeps;
}

Value resized(const Call& call, const Method& method, const Extents& axes, const std::vector<Scaling>& scalings) {
  const ElementType dtype = call.input(0).dtype();
  const bool is_nearest = method.mode == "nearest";
  const ElementType blended = is_float(dtype) ? dtype : size_of(dtype) < 4 ? ElementType::f32 : ElementType::f64;
  Value x = call.input(0);
  std::vector<ResampledAxis> tables;
  const Value is_copy = keeps_sizes(x, axes, scalings);
  Value is_outside;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Scaling& scaling = scalings[i];
    if (scaling.whole_factor == 1 && !scaling.crop_start) continue;
    Value coordinates = source_coordinates(method, x.dim(axis), scaling);
    if (is_copy) coordinates = select(is_copy, cast(iota(call.graph(), scaling.size), ElementType::f64), coordinates);
    if (scaling.crop_start) {
      const Value beyond =
          along(less(coordinates, 0) | less(real_size(call.graph(), x.dim(axis) - 1), coordinates), axis, x.rank());
      is_outside = is_outside ? is_outside | beyond : beyond;
    }
    if (is_nearest) {
      tables.push_back({axis, with_axis(clamped_to(nearest_positions(method, scaling, coordinates), x.dim(axis)), 0)});
    } else {
      tables.push_back(filter_taps(method, x, axis, scaling, coordinates, blended));
    }
  }
  const bool may_keep_batch = tables.size() > 2 && axes[0] == 0 && !x.dim(0).is_constant() &&
                              scalings[0].is_from_size && scalings[0].size.is_constant() &&
                              !method.coordinates.starts_with("tf_");
  x = may_keep_batch ? resampled_beside_batch(x, tables) : resampled(x, tables);
  if (is_outside) x = select(is_outside, method.outside, x);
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

/// Upsample, and Resize of opset 10.
Items by_scales_alone(const Call& call, const std::string& rounding) {
  const Value x = call.input(0);
  const std::vector<float> given = call.reals("scales");
  const Value scales = given.empty()
                           ? call.input(1)
                           : constant(call.graph(), HostTensor::of(ElementType::f32, {std::ssize(given)}, given));
  return {resized(call, {.mode = call.choice("mode", {"nearest", "linear", "bilinear"}), .rounding = rounding},
                  axes_from(0, x), by_scales(x.shape(), scales))};
}

/// ONNX Runtime refuses an Upsample that shrinks. PyTorch exports one, and rounds its positions down.
Items upsample(const Call& call) { return by_scales_alone(call, "floor"); }

Items resize(const Call& call) {
  if (call.opset() < 11) return by_scales_alone(call, "simple");
  const Method method{call.choice("mode", {"nearest", "linear", "cubic"}),
                      call.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                      call.flag("antialias"),
                      call.flag("exclude_outside"),
                      call.real("cubic_coeff_a", -0.75),
                      call.real("extrapolation_value", 0)};
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const Value x = call.input(0);
  const Extents axes = distinct_axes(call.integers("axes", axes_from(0, x)), x.rank());
  const Shape extents = permuted(x.shape(), axes);
  const bool has_sizes = call.has_input(3) && product(call.input(3).shape()) != 0;
  if (has_sizes && call.has_input(2))
    call.graph().require_equal(product(call.input(2).shape()), 0, "only one of scales and sizes may be given");
  std::vector<Scaling> scalings = has_sizes ? by_sizes(call, extents, policy) : by_scales(extents, call.input(2));
  for (std::int64_t i = 0; i < std::ssize(axes) && method.coordinates == "tf_crop_and_resize"; ++i) {
    const Value ends = pick(reshape(cast(call.input(1), ElementType::f64), {2, std::ssize(axes)}), 1, i);
    scalings[i].crop_start = pick(ends, 0, 0);
    scalings[i].crop_end = pick(ends, 0, 1);
  }
  return {resized(call, method, axes, scalings)};
}

}  // namespace

Importers resize_importers() { return {{"Resize", in_f32(resize)}, {"Upsample", in_f32(upsample)}}; }

}  // namespace planish::importer::onnx
