// Attention on lazy arrays. One kernel serves every batch size, number of queries and keys, scale and window.
#include "ir/layers/attention.h"

#include "api/array/node.h"
#include "base/text.h"
#include "ir/graph/arithmetic.h"
#include "planish/fast.h"

namespace planish::fast {

using namespace lazy;

namespace {

constexpr std::string_view kAttentionName = "scaled_dot_product_attention";

/// Builds the graph from its inputs: queries, keys, values, the scale, and then those that the flags name, in order.
struct AttentionBuilder {
  Value operator()(Values v) const {
    const ElementType wide = v[3].dtype();
    auto next = v.begin() + 4;
    const Value mask = has_mask ? *next++ : Value();
    const Value window = has_window ? *next++ : Value();
    ops::AttentionOperands operands{ops::cast(v[0], wide), v[1], v[2]};
    if (has_sinks) operands.sinks = ops::cast(*next, wide);
    operands.undefined_rows = ops::UndefinedRows::zero_if_masked;
    limit_keys(operands, window);
    const auto modifier = [&](Value products, const ops::Capture& capture) {
      const Value scores = products * capture(v[3]);
      if (!mask) return scores;
      return layers::masked(scores,
                            mask.dtype() == ElementType::boolean ? capture(mask) : ops::cast(capture(mask), wide));
    };
    if (wide == ElementType::f64) return spelled_out(operands, modifier);
    // A causal mask alone hides from some query only the keys after the first query's.
    const Dim keys = v[2].dim(2);
    const Dim shared = window ? Dim(0) : min(max(keys - v[0].dim(2) + 1, 0), keys);
    const Value hideable = ops::slice(v[2], 2, shared, keys - shared);
    return ops::cast(layers::masking_attention(operands, modifier, hideable), internal(dtype));
  }

  void limit_keys(ops::AttentionOperands& operands, Value window) const {
    if (!is_causal && !window) return;
    graph::Graph& graph = operands.queries.graph();
    const Dim queries = operands.queries.dim(2);
    const Value positions =
        ops::with_rank(ops::iota(graph, queries) + ops::size_as(graph, operands.keys.dim(2) - queries), 2);
    operands.end = is_causal ? positions + 1 : positions + window;
    if (window) operands.begin = positions + 1 - window;
  }

  /// The attention primitive takes no f64, so that type gets two products around a softmax.
  static Value spelled_out(const ops::AttentionOperands& operands, const ops::ScoreModifier& modifier) {
    const auto by_kv_head = [&](Value rows) {
      return ops::reshape(rows, {rows.dim(0), operands.keys.dim(1), operands.gqa_group() * rows.dim(2), rows.dim(3)});
    };
    const auto by_head = [&](Value rows) {
      return ops::reshape(rows, {rows.dim(0), operands.queries.dim(1), operands.queries.dim(2), rows.dim(3)});
    };
    const Value keys = ops::transpose(ops::cast(operands.keys, ElementType::f64), {0, 1, 3, 2});
    const Value products = by_head(ops::matmul(by_kv_head(operands.queries), keys));
    Value scores = layers::masked_outside_ranges(modifier(products, std::identity()), operands, std::identity());
    if (operands.sinks) {
      const Shape one_key{scores.dim(0), scores.dim(1), scores.dim(2), 1};
      scores = ops::concat({scores, ops::broadcast(ops::along(operands.sinks, 1, 4), one_key)}, 3);
    }
    const Value weights = ops::slice(layers::masked_softmax(scores), 3, 0, products.dim(3));
    return by_head(ops::matmul(by_kv_head(weights), ops::cast(operands.values, ElementType::f64)));
  }

  Dtype dtype;
  bool is_causal;
  bool has_mask;
  bool has_window;
  bool has_sinks;
};

/// Returns the type of the result.
Dtype checked_heads(const array& q, const array& k, const array& v) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds)
      throw UserError("{}: q is {}, k {} and v {}, but {}", kAttentionName, describe(q), describe(k), describe(v),
                      rule);
  };
  require(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4, "each must be [batch, heads, positions, features]");
  require(q.shape(0) == k.shape(0) && q.shape(0) == v.shape(0), "they must have one batch size");
  require(q.shape(3) == k.shape(3), "q and k must have as many features");
  require(k.shape(1) == v.shape(1) && k.shape(2) == v.shape(2), "k and v must have as many heads and positions");
  require(k.shape(1) > 0 && q.shape(1) % k.shape(1) == 0, "the heads of q must be a multiple of those of k");
  const Dtype dtype = promote_types(q.dtype(), promote_types(k.dtype(), v.dtype()));
  require(is_float(internal(dtype)), "they must be floats");
  return dtype;
}

void require_promotion(std::string_view role, const array& x, Dtype dtype) {
  if (promote_types(x.dtype(), dtype) == dtype) return;
  throw UserError("{}: {} is {}, which the result's {} cannot hold; convert it with astype", kAttentionName, role,
                  describe(x), name_of(dtype));
}

/// The shape that the kernel is compiled for. An axis is 1 only if it is broadcast, so that a mask for one query takes
/// the same kernel as a mask for many.
Shape mask_shape(const array& mask, const Extents& scores, const Shape& symbols) {
  Shape shape(mask.ndim());
  for (int back = 1; back <= mask.ndim(); ++back) {
    const std::int64_t size = mask.shape(-back);
    if (back > 4 || (size != 1 && size != scores[4 - back])) {
      throw UserError("{}: the mask is {}, which does not broadcast to [batch, heads, queries, keys] = [{}]",
                      kAttentionName, describe(mask), join(scores, ","));
    }
    shape[mask.ndim() - back] = size == scores[4 - back] ? symbols[4 - back] : Dim(1);
  }
  return shape;
}

}  // namespace

array scaled_dot_product_attention(const array& q, const array& k, const array& v, double scale,
                                   const AttentionOptions& options) {
  const Dtype dtype = checked_heads(q, k, v);
  if (options.window_size < 1 && options.window_size != -1)
    throw UserError("{}: window_size is {}, but must be positive, or -1 for none", kAttentionName, options.window_size);
  if (options.force_fused && dtype == float64)
    throw UserError("{} has no fused kernel for float64; use float32, or leave out force_fused", kAttentionName);
  // Without features every product is zero, as it is with one feature of zeros.
  const std::int64_t depth = std::max<std::int64_t>(q.shape(3), 1);
  const auto operand = [&](const array& x, std::int64_t features) {
    if (x.shape(3) != features) return zeros({x.shape(0), x.shape(1), x.shape(2), features}, dtype);
    return is_float(internal(x.dtype())) ? x : astype(x, dtype);
  };
  const Dim batch = Dim::symbol("batch");
  const Dim queries = Dim::symbol("queries");
  const Dim keys = Dim::symbol("keys");
  std::vector inputs{operand(q, depth), operand(k, depth), operand(v, v.shape(3)), asarray(scale, working_type(dtype))};
  std::vector<Shape> shapes{
      {batch, q.shape(1), queries, depth}, {batch, k.shape(1), keys, depth}, {batch, k.shape(1), keys, v.shape(3)}, {}};

  const auto* mask = std::get_if<array>(&options.mask);
  if (mask) {
    require_promotion("the mask", *mask, dtype);
    inputs.push_back(*mask);
    shapes.push_back(
        mask_shape(*mask, {q.shape(0), q.shape(1), q.shape(2), k.shape(2)}, {batch, q.shape(1), queries, keys}));
  }
  const bool has_window = options.window_size > 0;
  if (has_window) {
    // A longer window hides nothing, and adding it to a position could overflow.
    inputs.push_back(asarray(std::min(options.window_size, q.shape(2) + k.shape(2)), int64));
    shapes.emplace_back();
  }
  if (options.sinks) {
    require_promotion("sinks", *options.sinks, dtype);
    if (options.sinks->shape() != Extents{q.shape(1)}) {
      throw UserError("{}: sinks is {}, but must be a vector with a score for each of the {} heads", kAttentionName,
                      describe(*options.sinks), q.shape(1));
    }
    inputs.push_back(*options.sinks);
    shapes.push_back({q.shape(1)});
  }

  const Extents shape{q.shape(0), q.shape(1), q.shape(2), v.shape(3)};
  if (element_count(shape) == 0 || k.shape(2) == 0) return zeros(shape, dtype);
  const AttentionBuilder builder{dtype, std::holds_alternative<CausalMask>(options.mask), mask != nullptr, has_window,
                                 options.sinks.has_value()};
  return compiled(
      fmt::format("attention {} {} {} {}", builder.is_causal, builder.has_mask, has_window, builder.has_sinks), dtype,
      shape, inputs, shapes, builder, {{"batch", 1}, {"keys", 1024}});
}

}  // namespace planish::fast
