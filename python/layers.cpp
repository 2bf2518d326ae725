// planish.fast, and quantised arrays.
#include <nanobind/stl/tuple.h>

#include "planish/fast.h"
#include "planish/quantized.h"
#include "python/operands.h"

namespace planish::python {
namespace {

using OptionalArray = std::optional<ArrayLike>;

bool is_mask(PyObject* object) { return object == Py_None || PyUnicode_Check(object) || is_array_like(object); }

struct MaskLike : nb::object {
  NB_OBJECT_DEFAULT(MaskLike, object, "typing.Literal['causal'] | array | numpy.typing.ArrayLike", is_mask)

  decltype(fast::AttentionOptions::mask) get() const {
    if (is_none()) return {};
    if (!nb::isinstance<nb::str>(*this)) return to_array(*this);
    if (text_of(*this) == "causal") return fast::CausalMask();
    throw Error("there is no mask named '" + text_of(*this) + "'; give 'causal', an array or None");
  }
};

std::optional<array> array_if_given(const OptionalArray& given) {
  return given ? std::optional(given->get()) : std::nullopt;
}

void bind_fast(nb::module_ m) {
  m.def(
      "rms_norm",
      [](const ArrayLike& x, const OptionalArray& weight, double eps) {
        return fast::rms_norm(x.get(), array_if_given(weight), eps);
      },
      "x"_a, "weight"_a.none(), "eps"_a, "Scales the last axis to a mean square of one, and then by weight.");
  m.def(
      "layer_norm",
      [](const ArrayLike& x, const OptionalArray& weight, const OptionalArray& bias, double eps) {
        return fast::layer_norm(x.get(), array_if_given(weight), array_if_given(bias), eps);
      },
      "x"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a,
      "Gives the last axis a mean of zero and a variance of one, and then applies weight and bias.");
  m.def(
      "rope",
      [](const ArrayLike& a, std::int64_t dims, bool traditional, std::optional<double> base, double scale,
         const ArrayLike& offset, const OptionalArray& freqs) {
        return fast::rope(a.get(), dims, {traditional, base, scale, offset.operand(), array_if_given(freqs)});
      },
      "a"_a, "dims"_a, nb::kw_only(), "traditional"_a = false, "base"_a = nb::none(), "scale"_a = 1.0, "offset"_a = 0,
      "freqs"_a = nb::none(),
      "Rotates the first dims features of [batch, ..., positions, features]. Give either base or freqs.");
  m.def(
      "scaled_dot_product_attention",
      [](const ArrayLike& q, const ArrayLike& k, const ArrayLike& v, double scale, std::int64_t window_size,
         const MaskLike& mask, const OptionalArray& sinks, bool force_fused) {
        return fast::scaled_dot_product_attention(q.get(), k.get(), v.get(), scale,
                                                  {mask.get(), window_size, array_if_given(sinks), force_fused});
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), "scale"_a, "window_size"_a = -1, "mask"_a = nb::none(),
      "sinks"_a = nb::none(), "force_fused"_a = false,
      "softmax(scale * q @ k.T + mask) @ v, for [batch, heads, positions, features]. k and v may have fewer heads.");
}

AffineFormat format_of(std::optional<int> group_size, std::optional<int> bits, const std::string& mode) {
  if (mode != "affine") throw Error("the quantisation mode is '" + mode + "', but only 'affine' is built");
  const AffineFormat usual;
  return {group_size.value_or(usual.group_size), bits.value_or(usual.bits)};
}

QuantizedArray parts_of(const ArrayLike& w, const ArrayLike& scales, const OptionalArray& biases) {
  if (!biases) throw Error("affine quantisation needs biases, the third array that quantize gives");
  return {w.get(), scales.get(), biases->get()};
}

void bind_quantized(nb::module_& m) {
  m.def(
      "quantize",
      [](const ArrayLike& w, std::optional<int> group_size, std::optional<int> bits, const std::string& mode) {
        const auto [words, scales, biases] = quantize(w.get(), format_of(group_size, bits, mode));
        return std::tuple(words, scales, biases);
      },
      "w"_a, "group_size"_a = nb::none(), "bits"_a = nb::none(), "mode"_a = "affine",
      "Returns the packed codes, the scales and the biases. By default, groups of 64 have codes of 4 bits.");
  m.def(
      "dequantize",
      [](const ArrayLike& w, const ArrayLike& scales, const OptionalArray& biases, std::optional<int> group_size,
         std::optional<int> bits, const std::string& mode, const DtypeLike& dtype) {
        const AffineFormat format = format_of(group_size, bits, mode);
        return dequantize(parts_of(w, scales, biases), format, dtype.unless_none());
      },
      "w"_a, "scales"_a, "biases"_a = nb::none(), "group_size"_a = nb::none(), "bits"_a = nb::none(),
      "mode"_a = "affine", nb::kw_only(), "dtype"_a = nb::none(), "scale * code + bias, for each element.");
  m.def(
      "quantized_matmul",
      [](const ArrayLike& x, const ArrayLike& w, const ArrayLike& scales, const OptionalArray& biases, bool transpose,
         std::optional<int> group_size, std::optional<int> bits, const std::string& mode) {
        const AffineFormat format = format_of(group_size, bits, mode);
        return quantized_matmul(x.get(), parts_of(w, scales, biases), transpose, format);
      },
      "x"_a, "w"_a, "scales"_a, "biases"_a = nb::none(), "transpose"_a = true, "group_size"_a = nb::none(),
      "bits"_a = nb::none(), "mode"_a = "affine",
      "x @ w.T, or x @ w. The first product with w.T packs the weights, and w keeps that copy for later ones.");
}

}  // namespace

void bind_layers(nb::module_& package) {
  bind_fast(package.def_submodule("fast", "The layers of a transformer, each as one operation."));
  bind_quantized(package);
}

}  // namespace planish::python
