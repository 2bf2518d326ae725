#include "planish/fft.h"

#include <cmath>

#include "api/array/node.h"
#include "ir/graph/fourier.h"

namespace planish::fft {

using namespace lazy;

namespace {

/// Which bins a transform along one axis reads and writes.
enum class Bins : std::uint8_t { all, half_kept, half_given };

struct Variant {
  const char* name;
  bool is_inverse;
  Bins bins;  ///< Along the last of the axes.
};

constexpr Variant kForward{"fft", false, Bins::all};
constexpr Variant kInverse{"ifft", true, Bins::all};
constexpr Variant kFromReal{"rfft", false, Bins::half_kept};
constexpr Variant kToReal{"irfft", true, Bins::half_given};

double scale_for(Norm norm, bool is_inverse, std::int64_t length) {
  if (norm == Norm::ortho) return 1 / std::sqrt(length);
  return is_inverse == (norm == Norm::backward) ? 1 / static_cast<double>(length) : 1;
}

// The signals below are [outer, length, inner, 1]. All their sizes are symbols, so the kernels serve every length.

Shape signal_shape(const char* length, const Dim& inner = Dim::symbol("inner")) {
  return {Dim::symbol("outer"), Dim::symbol(length), inner, 1};
}
Shape carrier_shape(const char* size) { return {0, Dim::symbol(size)}; }

/// The transform of the plan's `first * second` points.
array by_factors(const array& signal, const ops::FourierPlan& plan, const ops::FourierOptions& options, double scale) {
  const std::int64_t bins = options.bins.constant();
  const auto build = [options](Values v) {
    const Dim first = v[1].dim(1);
    const Dim second = v[2].dim(1);
    return ops::fourier(v[0], {first * second, first, second}, {v[3].dim(1), options.is_inverse, options.is_half_given},
                        v[4]);
  };
  return compiled(fmt::format("fourier {} {}", options.is_inverse, options.is_half_given),
                  options.is_half_given ? float32 : complex64, {signal.shape(0), bins, signal.shape(2), 1},
                  {signal, size_carrier({plan.first.constant()}), size_carrier({plan.second.constant()}),
                   size_carrier({bins}), asarray(scale)},
                  {signal_shape("given"), carrier_shape("first"), carrier_shape("second"), carrier_shape("bins"), {}},
                  build);
}

array by_convolution(const array& signal, const ops::FourierPlan& plan, const ops::FourierOptions& options,
                     double scale) {
  using namespace ops::bluestein;
  const std::int64_t length = plan.length.constant();
  const std::int64_t points = (plan.first * plan.second).constant();
  const bool is_inverse = options.is_inverse;
  const bool is_half_given = options.is_half_given;
  const bool is_real = signal.dtype() == float32;
  // An inner size that is known to be 1 lets the element-wise steps keep their vectors along the length.
  const Dim inner = signal.shape(2) == 1 ? 1 : Dim::symbol("inner");
  const Shape chirp_shape{1, Dim::symbol("length"), 1, 1};

  const array tone = compiled(fmt::format("chirp {}", is_inverse), complex64, {1, length, 1, 1},
                              {size_carrier({length})}, {carrier_shape("length")},
                              [=](Values v) { return chirp(v[0].graph(), v[0].dim(1), is_inverse, ElementType::f32); });
  const array taps =
      compiled("chirp filter", complex64, {1, points, 1, 1}, {tone, size_carrier({points})},
               {chirp_shape, carrier_shape("points")}, [](Values v) { return filter(v[0], v[1].dim(1)); });
  const array response = by_factors(taps, plan, {points}, 1 / static_cast<double>(points));

  Extents used = signal.shape();
  used[1] = std::min(used[1], is_half_given ? length / 2 + 1 : length);
  const array modulated = compiled(fmt::format("modulate {}", is_half_given), complex64, used, {signal, tone},
                                   {signal_shape("given", inner), chirp_shape},
                                   [=](Values v) { return modulate(v[0], v[1], is_half_given); });
  const array spectrum = by_factors(modulated, plan, {points}, 1);
  const array filtered =
      compiled("conjugate product", complex64, spectrum.shape(), {spectrum, response},
               {signal_shape("length", inner), chirp_shape}, [](Values v) { return conjugate_product(v[0], v[1]); });
  const array convolved = by_factors(filtered, plan, {options.bins}, scale);
  return compiled(fmt::format("demodulate {} {}", is_real, is_half_given), is_half_given ? float32 : complex64,
                  convolved.shape(), {convolved, tone}, {signal_shape("bins", inner), chirp_shape},
                  [=](Values v) { return demodulate(v[0], v[1], is_real, is_half_given); });
}

array along_axis(const array& x, int axis, std::int64_t length, bool is_inverse, Bins bins, Norm norm) {
  const bool is_half_given = bins == Bins::half_given;
  const Dtype dtype = is_half_given ? float32 : complex64;
  Extents shape = x.shape();
  shape[axis] = bins == Bins::half_kept ? length / 2 + 1 : length;
  if (x.size() == 0) return zeros(shape, dtype);

  const std::int64_t outer = element_count({shape.begin(), shape.begin() + axis});
  const std::int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
  const array signal = astype(x, is_half_given || x.dtype() == complex64 ? complex64 : float32);
  const ops::FourierPlan plan = ops::FourierPlan::of(length, outer * inner);
  const array result = (plan.uses_convolution ? by_convolution : by_factors)(
      reshape(signal, {outer, x.shape(axis), inner, 1}), plan, {shape[axis], is_inverse, is_half_given},
      scale_for(norm, is_inverse, length));
  return reshape(result, shape);
}

array transform(const Variant& variant, array x, const Lengths& given, Axes listed, Norm norm) {
  const auto& [name, is_inverse, bins] = variant;
  if (bins == Bins::half_kept && x.dtype() == complex64)
    throw UserError("rfft needs a real signal, not {}; use fft, or take the real part", describe(x));
  if (given && !listed.listed) {
    listed.listed.emplace();
    for (int axis = -static_cast<int>(given->size()); axis < 0; ++axis) listed.listed->push_back(axis);
  }
  const Extents axes = checked_axes(listed, x.ndim());
  if (given && given->size() != axes.size())
    throw UserError("{} got {} lengths for {} axes; give one for each", name, given->size(), axes.size());
  if (axes.empty() && bins != Bins::all) throw UserError("{} of {} needs an axis to transform", name, describe(x));
  if (axes.empty()) return astype(x, complex64);

  Extents lengths = given.value_or(Extents(axes.size(), -1));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (lengths[i] == -1) lengths[i] = x.shape()[axes[i]];
    if (!given && bins == Bins::half_given && i + 1 == axes.size()) lengths[i] = 2 * (lengths[i] - 1);
    if (lengths[i] < 1) {
      throw UserError("{} along axis {} of {} would have {} points; give a length of at least 1", name, axes[i],
                      describe(x), lengths[i]);
    }
  }
  // The real axis is transformed while the signal is real: first on the way in, and last on the way out.
  for (std::size_t step = 0; step < axes.size(); ++step) {
    const std::size_t i = bins == Bins::half_given ? step : axes.size() - 1 - step;
    x = along_axis(x, static_cast<int>(axes[i]), lengths[i], is_inverse, i + 1 == axes.size() ? bins : Bins::all, norm);
  }
  return x;
}

void require_points(std::string_view name, std::int64_t n) {
  if (n < 1) throw UserError("{} needs an n of at least 1, not {}", name, n);
}

array transform_one(const Variant& variant, const array& x, std::optional<std::int64_t> n, int axis, Norm norm) {
  if (n) require_points(variant.name, *n);
  return transform(variant, x, n ? Lengths(Extents{*n}) : std::nullopt, axis, norm);
}

array rolled_by_half(array x, const Axes& axes, int sign) {
  for (const std::int64_t axis : checked_axes(axes, x.ndim()))
    x = roll(x, sign * (x.shape()[axis] / 2), static_cast<int>(axis));
  return x;
}

array frequencies(const array& bins, std::int64_t n, double d) {
  if (d == 0) throw UserError("the spacing of samples cannot be zero");
  return astype(astype(bins, float64) / (static_cast<double>(n) * d), float32);
}

}  // namespace

array fft(const array& x, std::optional<std::int64_t> n, int axis, Norm norm) {
  return transform_one(kForward, x, n, axis, norm);
}
array ifft(const array& x, std::optional<std::int64_t> n, int axis, Norm norm) {
  return transform_one(kInverse, x, n, axis, norm);
}
array rfft(const array& x, std::optional<std::int64_t> n, int axis, Norm norm) {
  return transform_one(kFromReal, x, n, axis, norm);
}
array irfft(const array& x, std::optional<std::int64_t> n, int axis, Norm norm) {
  return transform_one(kToReal, x, n, axis, norm);
}

array fftn(const array& x, const Lengths& s, const Axes& axes, Norm norm) {
  return transform(kForward, x, s, axes, norm);
}
array ifftn(const array& x, const Lengths& s, const Axes& axes, Norm norm) {
  return transform(kInverse, x, s, axes, norm);
}
array rfftn(const array& x, const Lengths& s, const Axes& axes, Norm norm) {
  return transform(kFromReal, x, s, axes, norm);
}
array irfftn(const array& x, const Lengths& s, const Axes& axes, Norm norm) {
  return transform(kToReal, x, s, axes, norm);
}

array fft2(const array& x, const Lengths& s, const Axes& axes, Norm norm) { return fftn(x, s, axes, norm); }
array ifft2(const array& x, const Lengths& s, const Axes& axes, Norm norm) { return ifftn(x, s, axes, norm); }
array rfft2(const array& x, const Lengths& s, const Axes& axes, Norm norm) { return rfftn(x, s, axes, norm); }
array irfft2(const array& x, const Lengths& s, const Axes& axes, Norm norm) { return irfftn(x, s, axes, norm); }

array fftshift(const array& x, const Axes& axes) { return rolled_by_half(x, axes, 1); }
array ifftshift(const array& x, const Axes& axes) { return rolled_by_half(x, axes, -1); }

array fftfreq(std::int64_t n, double d) {
  require_points("fftfreq", n);
  const array bins = iota({n});
  return frequencies(where(bins * 2 < n, bins, bins - n), n, d);
}

array rfftfreq(std::int64_t n, double d) {
  require_points("rfftfreq", n);
  return frequencies(iota({n / 2 + 1}), n, d);
}

}  // namespace planish::fft
