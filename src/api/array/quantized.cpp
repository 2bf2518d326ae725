// From floats to MLX's affine quantisation, and back. Both round where MLX does on a CPU, and so give its bits.
#include "api/array/quantized.h"

#include "base/text.h"
#include "ir/graph/arithmetic.h"

namespace planish {

using namespace lazy;

namespace {

constexpr int kWordBits = 32;

void check_format(std::string_view operation, const AffineFormat& format) {
  if (format.group_size != 32 && format.group_size != 64 && format.group_size != 128)
    throw UserError("{}: group_size is {}, but must be 32, 64 or 128", operation, format.group_size);
  if (format.bits < 1 || format.bits > 8 || format.bits == 7)
    throw UserError("{}: bits is {}, but must be 1, 2, 3, 4, 5, 6 or 8", operation, format.bits);
}

Extents with_last_axis(Extents shape, std::int64_t size) {
  shape.back() = size;
  return shape;
}

/// For `w` of [groups, elements], gives f32[groups, 2] with each group's scale and bias.
Value build_factors(Value w, int bits) {
  constexpr double kSmallestScale = 1e-7;
  w = ops::cast(w, ElementType::f32);
  const Value high = ops::reduce(graph::Reduction::max, w, {1});
  const Value low = -ops::reduce(graph::Reduction::max, -w, {1});
  const Value step = ops::maximum((high - low) / ((1 << bits) - 1), kSmallestScale);
  if (bits == 1) return ops::concat({step, low}, 1);
  // Code 0 stands for the end of the range that is further from zero, and the scale is then adjusted so that zero has
  // a code too.
  const Value starts_low = ops::less(ops::abs(high), ops::abs(low));
  const Value edge = ops::select(starts_low, low, high);
  const Value scale = ops::select(starts_low, step, -step);
  const Value steps_to_zero = ops::rint(edge / scale);
  const Value is_flat = ops::equal(steps_to_zero, 0);
  return ops::concat({ops::select(is_flat, scale, edge / steps_to_zero), ops::select(is_flat, 0, edge)}, 1);
}

/// u32[groups * elements / 32, bits]. Every 32 codes fill `bits` words.
Value build_words(Value w, Value factors, int bits) {
  graph::Graph& graph = w.graph();
  const Value levels =
      ops::rint((ops::cast(w, ElementType::f32) - ops::slice(factors, 1, 1, 1)) / ops::slice(factors, 1, 0, 1));
  // The comparison is false for NaN, which so gets the code 0.
  const Value clamped = ops::select(ops::less(0, levels), ops::minimum(levels, (1 << bits) - 1), 0);
  const Dim runs = w.dim(0) * (w.dim(1) / kWordBits);
  const Value codes =
      ops::reshape(ops::cast(ops::cast(clamped, ElementType::i32), ElementType::u32), {runs, 1, kWordBits});
  // `places` says where each code starts, from the start of each word. A code outside the word is shifted out.
  const Value places = ops::iota(graph, kWordBits) * bits - ops::along(ops::iota(graph, bits), 0, 2) * kWordBits;
  const Value parts = ops::shift_left(codes, ops::cast(places, ElementType::u32)) |
                      ops::shift_right(codes, ops::cast(-places, ElementType::u32));
  return ops::without_axis(ops::sum(parts, {2}), 2);
}

/// u32[..., 32], from the words [..., bits] that those codes fill.
Value build_codes(Value words, int bits) {
  const Value starts = ops::iota(words.graph(), kWordBits) * bits;
  const Value first = ops::cast(starts / kWordBits, ElementType::u32);
  const Value place = ops::cast(starts, ElementType::u32) - first * kWordBits;
  // Choosing among the few words is several times as fast as gathering them.
  const auto word_at = [&](Value number) {
    Value chosen = ops::slice(words, words.rank() - 1, 0, 1);
    for (int i = 1; i < bits; ++i)
      chosen = ops::select(ops::equal(number, i), ops::slice(words, words.rank() - 1, i, 1), chosen);
    return chosen;
  };
  Value codes = ops::shift_right(word_at(first), place);
  if (kWordBits % bits != 0) codes = codes | ops::shift_left(word_at(first + 1), kWordBits - place);
  return codes & ops::scalar_like(codes, (1 << bits) - 1);
}

}  // namespace

Extents lazy::dequantized_shape(std::string_view operation, const QuantizedArray& w, const AffineFormat& format) {
  check_format(operation, format);
  if (w.words.dtype() != uint32 || w.words.ndim() < 2)
    throw UserError("{}: w is {}, but must be matrices of uint32, as quantize gives", operation, describe(w.words));
  const int group_words = format.group_size * format.bits / kWordBits;
  if (w.words.shape(-1) % group_words != 0) {
    throw UserError("{}: w is {}, but with group_size={} and bits={} its rows must be a multiple of {} words long",
                    operation, describe(w.words), format.group_size, format.bits, group_words);
  }
  const Extents groups = with_last_axis(w.words.shape(), w.words.shape(-1) / group_words);
  for (const auto& [role, part] : {std::pair("scales", w.scales), {"biases", w.biases}}) {
    if (part.shape() == groups && is_float(internal(part.dtype()))) continue;
    throw UserError("{}: the {} are {}, but for w of {} with group_size={} and bits={} they must be floats of [{}]",
                    operation, role, describe(part), describe(w.words), format.group_size, format.bits,
                    join(groups, ","));
  }
  return with_last_axis(groups, groups.back() * format.group_size);
}

QuantizedArray quantize(const array& w, const AffineFormat& format) {
  check_format("quantize", format);
  if (w.ndim() < 2 || !is_float(internal(w.dtype())) || w.dtype() == float64)
    throw UserError("quantize needs matrices of float32, float16 or bfloat16, not {}", describe(w));
  if (w.shape(-1) % format.group_size != 0) {
    throw UserError("quantize: the last axis of {} is not a multiple of group_size={}; pad it, or take another size",
                    describe(w), format.group_size);
  }
  const int bits = format.bits;
  const std::int64_t count = w.size() / format.group_size;
  const array groups = reshape(w, {count, format.group_size});
  const Shape symbols{Dim::symbol("groups"), format.group_size};
  const array factors = compiled(fmt::format("affine factors {}", bits), float32, {count, 2}, {groups}, {symbols},
                                 [bits](Values v) { return build_factors(v[0], bits); });
  const array words =
      compiled(fmt::format("affine words {}", bits), uint32, {w.size() / kWordBits, bits}, {groups, factors},
               {symbols, {symbols[0], 2}}, [bits](Values v) { return build_words(v[0], v[1], bits); });
  const auto factor = [&](int column) {
    return reshape(astype(slice(factors, 1, column, 1), w.dtype()),
                   with_last_axis(w.shape(), w.shape(-1) / format.group_size));
  };
  return {reshape(words, with_last_axis(w.shape(), w.shape(-1) / kWordBits * bits)), factor(0), factor(1)};
}

array dequantize(const QuantizedArray& w, const AffineFormat& format, std::optional<Dtype> dtype) {
  const Extents shape = dequantized_shape("dequantize", w, format);
  const Dtype common = promote_types(w.scales.dtype(), w.biases.dtype());
  const Dtype result = dtype.value_or(common);
  if (!is_float(internal(result))) throw UserError("dequantize gives floats, not {}", name_of(result));
  const std::int64_t count = w.scales.size();
  const int bits = format.bits;
  const int runs = format.group_size / kWordBits;
  const Dim groups = Dim::symbol("groups");
  const auto build = [=](Values v) {
    const Value codes = ops::cast(ops::cast(build_codes(v[0], bits), ElementType::i32), v[1].dtype());
    const Value scaled = ops::cast(ops::rounded(codes * v[1]), internal(common));
    return ops::cast(ops::rounded(scaled + ops::cast(v[2], internal(common))), internal(result));
  };
  const std::vector parts{reshape(w.words, {count, runs, bits}), reshape(w.scales, {count, 1, 1}),
                          reshape(w.biases, {count, 1, 1})};
  const array values = compiled("dequantize", result, {count, runs, kWordBits}, parts,
                                {{groups, runs, bits}, {groups, 1, 1}, {groups, 1, 1}}, build);
  return reshape(values, shape);
}

}  // namespace planish
