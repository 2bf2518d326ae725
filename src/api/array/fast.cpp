// Norms and RoPE. A number that a caller may change is an input of the kernel, so it compiles nothing new.
#include "planish/fast.h"

#include <cmath>

#include "api/array/node.h"
#include "ir/graph/arithmetic.h"
#include "ir/layers/norms.h"
#include "ir/layers/rope.h"

namespace planish::fast {

using namespace lazy;

namespace {

array normalized(std::string_view name, bool centred, const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps) {
  if (x.ndim() == 0) throw UserError("{} normalises the last axis, and {} has none", name, describe(x));
  const Dim width = Dim::symbol("width");
  std::vector<array> vectors;
  Dtype dtype = x.dtype();
  for (const auto& [role, vector] : {std::pair("weight", weight), {"bias", bias}}) {
    if (!vector) continue;
    if (vector->shape() != Extents{x.shape(-1)}) {
      throw UserError("{}: the {} is {}, but must be a vector of {}, as long as the last axis of {}", name, role,
                      describe(*vector), x.shape(-1), describe(x));
    }
    require_real(name, *vector);
    vectors.push_back(*vector);
    // As in MLX, a bias without a weight has no say in the type.
    if (weight) dtype = promote_types(dtype, vector->dtype());
  }
  if (!is_float(internal(dtype))) throw UserError("{} needs floats, not {}; convert it with astype", name, describe(x));
  if (x.size() == 0) return astype(x, dtype);

  const array rows = reshape(x, {-1, x.shape(-1)});
  std::vector inputs{rows, asarray(eps, working_type(dtype))};
  std::vector<Shape> shapes{{Dim::symbol("rows"), width}, {}};
  inputs.insert(inputs.end(), vectors.begin(), vectors.end());
  shapes.resize(inputs.size(), {width});
  const auto build = [centred, dtype, has_weight = weight.has_value(), has_bias = bias.has_value()](Values v) {
    const auto wide = [&](Value operand) { return ops::cast(operand, v[1].dtype()); };
    Value y = layers::normalize(wide(v[0]), {1}, v[1], centred).value;
    if (has_weight) y = y * wide(v[2]);
    if (has_bias) y = y + wide(v.back());
    return ops::cast(y, internal(dtype));
  };
  const std::string signature = fmt::format("{}{}", name, weight ? " scaled" : "");
  return reshape(compiled(signature, dtype, rows.shape(), inputs, shapes, build, {{"width", 1024}}), x.shape());
}

/// The positions that each pair takes to turn by one radian, which MLX calls its frequency.
array rope_divisors(const RopeOptions& options, std::int64_t pairs, Dtype dtype) {
  if (options.base.has_value() == options.freqs.has_value())
    throw UserError("rope needs either base or freqs, and got {}", options.base ? "both" : "neither");
  if (options.freqs) {
    require_real("rope", *options.freqs);
    if (options.freqs->shape() == Extents{pairs}) return *options.freqs;
    throw UserError("rope: freqs is {}, but must be a vector of dims / 2 = {}", describe(*options.freqs), pairs);
  }
  if (!(*options.base > 0)) throw UserError("rope: base is {}, but must be positive", *options.base);
  std::vector<double> divisors(pairs);
  for (std::int64_t i = 0; i < pairs; ++i)
    divisors[i] = std::pow(*options.base, static_cast<double>(i) / static_cast<double>(pairs));
  return array(NDArray::view(divisors, {pairs}), dtype);
}

/// Of rank 0, or with an integer for each entry of the batch.
array rope_offsets(const Operand& given, std::int64_t batch) {
  const array offsets = asarray(given);
  if (!is_integer(offsets.dtype()) || offsets.ndim() > 1 || (offsets.size() != 1 && offsets.size() != batch)) {
    throw UserError("rope: the offset is {}, but must be one integer, or one for each of the batch's {} entries",
                    describe(offsets), batch);
  }
  return offsets.ndim() == 1 && offsets.size() == 1 ? reshape(offsets, {}) : offsets;
}

/// Rotates features 2i and 2i + 1 by tables with an entry for each feature. Each feature's partner is read from a
/// shifted row, so vectors lie along the features. Those of `layers::rope` would hold one pair each.
Value rotate_neighbours(Value x, const layers::RopeTables& tables) {
  const Dim dims = tables.cosines.dim(3);
  const Value rotated = ops::slice(x, 3, 0, dims);
  const auto shifted = [&](int by) { return ops::pad(rotated, {0, 0, 0, by}, {0, 0, 0, -by}, ops::scalar_like(x, 0)); };
  const Value features = ops::iota(x.graph(), dims);
  const Value partners = ops::select(ops::equal(features / 2 * 2, features), -shifted(-1), shifted(1));
  const Value y = rotated * tables.cosines + partners * tables.sines;
  return dims == x.dim(3) ? y : ops::concat({y, ops::slice(x, 3, dims, x.dim(3) - dims)}, 3);
}

/// The operands are [batch, heads, positions, features], the offsets, the scale and the divisors.
Value build_rope(Values v, bool traditional) {
  graph::Graph& graph = v[0].graph();
  const ElementType wide = v[2].dtype();
  const Value steps = ops::along(ops::iota(graph, v[0].dim(2)), 2, 4);
  const Value offsets = ops::reshape(ops::cast(v[1], ElementType::i64), {product(v[1].shape()), 1, 1, 1});
  const Value divisors = traditional ? ops::gather(v[3], ops::iota(graph, 2 * v[3].dim(0)) / 2) : v[3];
  const Value angles = ops::cast(offsets + steps, wide) * v[2] * (1 / ops::cast(divisors, wide));
  const layers::RopeTables tables{ops::math("cos", {angles}), ops::math("sin", {angles})};
  const Value x = ops::cast(v[0], wide);
  return ops::cast(traditional ? rotate_neighbours(x, tables) : layers::rope(x, tables), v[0].dtype());
}

}  // namespace

array rms_norm(const array& x, const std::optional<array>& weight, double eps) {
  return normalized("rms_norm", false, x, weight, {}, eps);
}

array layer_norm(const array& x, const std::optional<array>& weight, const std::optional<array>& bias, double eps) {
  return normalized("layer_norm", true, x, weight, bias, eps);
}

array rope(const array& x, std::int64_t dims, const RopeOptions& options) {
  if (x.ndim() < 3 || !is_float(internal(x.dtype())))
    throw UserError("rope needs floats of [batch, ..., positions, features], not {}", describe(x));
  if (dims <= 0 || dims % 2 != 0 || dims > x.shape(-1))
    throw UserError("rope: dims is {}, but must be even, positive and at most the last axis of {}", dims, describe(x));
  const Dtype wide = working_type(x.dtype());
  const array divisors = rope_divisors(options, dims / 2, wide);
  const array offsets = rope_offsets(options.offset, x.shape(0));
  if (x.size() == 0) return x;

  const array heads = reshape(x, {x.shape(0), -1, x.shape(-2), x.shape(-1)});
  const Dim batch = Dim::symbol("batch");
  const array rotated = compiled(options.traditional ? "rope interleaved" : "rope", x.dtype(), heads.shape(),
                                 {heads, offsets, asarray(options.scale, wide), divisors},
                                 {{batch, Dim::symbol("heads"), Dim::symbol("positions"), x.shape(-1)},
                                  Shape(offsets.ndim(), batch),
                                  {},
                                  {dims / 2}},
                                 [traditional = options.traditional](Values v) { return build_rope(v, traditional); },
                                 {{"batch", 1}, {"heads", 8}});
  return reshape(rotated, x.shape());
}

}  // namespace planish::fast
