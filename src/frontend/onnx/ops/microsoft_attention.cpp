// The attention operators that ONNX Runtime's optimisers write.
#include "frontend/onnx/ops/families.h"

namespace planish::frontend::onnx {
namespace {

void refuse_inputs_from(const Call& call, std::size_t first) {
  for (std::size_t input = first; input < call.items().size(); ++input) {
    if (call.has_input(input)) throw UserError("input {} is not supported", input);
  }
}

/// A key is hidden by adding a large negative number, so a row without any key attends to all.
Value with_padding(const Call& call, Value scores, Value mask) {
  if (!mask) return scores;
  const Dim& batch = scores.dim(0);
  const Value keys = cast(iota(call.graph(), scores.dim(3)), mask.dtype());
  Value is_seen;
  if (mask.rank() == 2 || mask.rank() == 3) {
    is_seen = with_axis(less(0, mask.rank() == 2 ? with_axis(mask, 1) : mask), 1);
  } else if (mask.rank() == 1 && mask.dim(0) == batch * 2) {
    is_seen =
        less(keys, along(slice(mask, 0, 0, batch), 0, 4)) & at_most(along(slice(mask, 0, batch, batch), 0, 4), keys);
  } else if (mask.rank() == 1) {
    is_seen = less(keys, along(reshape(mask, {batch}), 0, 4));
  } else {
    throw UserError("a mask of {} is not supported", mask.type().str());
  }
  return scores + select(is_seen, 0, scalar_like(scores, call.real("mask_filter_value", -10000)));
}

Value attend(const Call& call, Value queries, Value keys, Value values, Value padding, Value bias) {
  if (call.flag("do_rotary")) throw UserError("do_rotary is not supported");
  Value scores = with_padding(call, plus_optional(scaled_scores(queries, keys, call.real("scale", 0)), bias), padding);
  if (call.flag("unidirectional")) {
    const Value last_seen =
        positions_along(call.graph(), scores.dim(2), 2, 4) + size_as(call.graph(), scores.dim(3) - scores.dim(2));
    scores = masked(scores, at_most(iota(call.graph(), scores.dim(3)), last_seen));
  }
  return merge_heads(matmul(softmax(scores, {3}), values));
}

Items fused_attention(const Call& call) {
  refuse_inputs_from(call, 6);
  const Value weights = call.input(1, 2);
  const Extents given = call.integers("qkv_hidden_sizes", {});
  if (!given.empty() && given.size() != 3) throw UserError("qkv_hidden_sizes needs three entries");
  const Shape widths = given.empty() ? Shape(3, weights.dim(1) / 3) : Shape(given.begin(), given.end());
  Values parts = cut(weights, 1, widths);
  const Values biases = call.has_input(2) ? cut(call.input(2, 1), 0, widths) : Values(3);
  for (int i = 0; i < 3; ++i) {
    parts[i] = split_heads(plus_optional(matmul(call.input(0, 3), parts[i]), biases[i]), call.count("num_heads"));
    if (i > 0 && call.has_input(4))
      parts[i] = concat({cut(call.input(4, 5), 0, {1, 1})[i - 1], with_axis(parts[i], 0)}, 3);
    if (parts[i].rank() == 5) parts[i] = without_axis(parts[i], 0);
  }
  return {attend(call, parts[0], parts[1], parts[2], call.optional(3), call.optional(5)),
          call.has_output(1) ? stacked({parts[1], parts[2]}, 0) : Value()};
}

Items multi_head_attention(const Call& call) {
  refuse_inputs_from(call, 8);
  Values parts{call.input(0), call.optional(1), call.optional(2)};
  // Projections may come packed, as [batch, positions, heads, 3 or 2, width].
  for (const int first : {0, 1}) {
    const Value packed = parts[first];
    if (!packed || packed.rank() != 5) continue;
    const Values apart = cut(packed, 3, Shape(3 - first, 1));
    for (int i = first; i < 3; ++i)
      parts[i] = reshape(apart[i - first], {packed.dim(0), packed.dim(1), packed.dim(2) * packed.dim(4)});
  }
  Dim bias_start = 0;
  for (int i = 0; i < 3; ++i) {
    if (!parts[i]) throw UserError("input {} is missing", i);
    if (i > 0 && parts[i].rank() == 4) continue;
    if (parts[i].rank() != 3) throw UserError("input {} must have rank 3, but is {}", i, parts[i].type().str());
    if (call.has_input(3)) parts[i] = parts[i] + window_of(call.input(3, 1), 0, bias_start, parts[i].dim(2));
    bias_start += parts[i].dim(2);
    parts[i] = split_heads(parts[i], call.count("num_heads"));
    if (i > 0 && call.has_input(5 + i)) parts[i] = concat({call.input(5 + i, 4), parts[i]}, 2);
  }
  return {attend(call, parts[0], parts[1], parts[2], call.optional(4), call.optional(5)), parts[1], parts[2]};
}

/// `positions` is [batch or 1, steps].
Value rotated(Value x, Value positions, Value cosines, Value sines, bool interleaved) {
  const Value rows = checked_positions(positions, cosines.dim(0));
  return rotate(x, gather(cosines, rows), gather(sines, rows), interleaved);
}

Items rotary(const Call& call) {
  const Value cosines = call.input(2, 2);
  if (cosines.dim(1) == 0) throw UserError("the tables have no angles");
  Value x = call.input(0);
  if (x.rank() == 3)
    x = split_heads(
        x, call.integer("num_heads", 0) > 0 ? Dim(call.integer("num_heads")) : x.dim(2) / (cosines.dim(1) * 2));
  if (x.rank() != 4) throw UserError("input 0 must have rank 3 or 4, but is {}", x.type().str());
  Value positions = call.input(1);
  if (positions.rank() < 2) positions = as_scalar(positions) + positions_along(call.graph(), x.dim(2), 1, 2);
  const Value y = rotated(x, positions, cosines, call.input(3, 2), call.flag("interleaved"));
  return {call.input(0).rank() == 3 ? merge_heads(y) : y};
}

/// The cache with `fresh` written from `start` on, which is [batch, 1, 1, 1].
Value updated_cache(Value past, Value fresh, Value start, const Dim& capacity) {
  const Value source = positions_along(fresh.graph(), capacity, 2, 4) - start;
  const Value old = past ? window_of(past, 2, 0, capacity) : scalar_like(fresh, 0);
  return select(less(source, 0), old,
                select(less(source, size_as(fresh.graph(), fresh.dim(2))), take(fresh, source, 2), 0));
}

Items group_query_attention(const Call& call) {
  refuse_inputs_from(call, 12);
  Graph& graph = call.graph();
  const std::int64_t heads = call.count("num_heads");
  const std::int64_t shared = call.count("kv_num_heads");
  Values parts = call.has_input(1) ? Values{split_heads(call.input(0, 3), heads), split_heads(call.input(1, 3), shared),
                                            split_heads(call.input(2, 3), shared)}
                                   : cut(split_heads(call.input(0, 3), heads + 2 * shared), 1, {heads, shared, shared});
  const Dim steps = parts[0].dim(2);
  const Dim total = call.size("total_sequence_length", 6);
  const Value lengths = reshape(cast(call.input(5), DType::i64), {parts[0].dim(0), 1, 1, 1}) + 1;
  check(less(0, lengths) & at_most(lengths, size_as(graph, total)), "seqlens_k must be below total_sequence_length");
  // A first prompt is padded on the right, so it starts at 0 whatever its length.
  const Value start = relu(lengths - size_as(graph, steps));
  const Value positions = start + positions_along(graph, steps, 2, 4);
  for (int i = 0; i < 2 && call.flag("do_rotary"); ++i) {
    const Value rows = call.has_input(9) ? call.input(9, 2) : reshape(positions, {positions.dim(0), steps});
    parts[i] = rotated(parts[i], rows, call.input(7, 2), call.input(8, 2), call.flag("rotary_interleaved"));
  }
  const Dim capacity = call.has_input(3) ? max(total, call.input(3, 4).dim(2)) : total;
  for (int i = 1; i < 3; ++i)
    parts[i] = updated_cache(call.has_input(3) ? call.input(2 + i, 4) : Value(), parts[i], start, capacity);

  Value scores = scaled_scores(parts[0], slice(parts[1], 2, 0, total), call.real("scale", 0));
  if (const double cap = call.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  const Value behind = positions - iota(graph, total);
  scores = masked(plus_optional(scores, call.optional(10)), less(-1, behind));
  if (const std::int64_t window = call.integer("local_window_size", -1); window > 0)
    scores = masked(scores, less(behind, size_as(graph, window)));
  Value weights = softmax(scores, {3});
  if (call.has_input(11) || call.flag("smooth_softmax")) {
    // A sink is a key without a value.
    const Value sink = call.has_input(11) ? along(call.input(11), 1, 4) : scalar_like(scores, 0);
    const Value peak = maximum(reduce(Reduction::max, scores, {3}), sink);
    weights = exp(scores - peak) / (sum(exp(scores - peak), {3}) + exp(sink - peak));
  }
  return {merge_heads(grouped_matmul(weights, slice(parts[2], 2, 0, total))), parts[1], parts[2]};
}

}  // namespace

Importers microsoft_attention_importers() {
  return {
      {"com.microsoft.Attention", in_f32(fused_attention)},
      {"com.microsoft.GroupQueryAttention", in_f32(group_query_attention)},
      {"com.microsoft.MultiHeadAttention", in_f32(multi_head_attention)},
      {"com.microsoft.RotaryEmbedding", in_f32(rotary)},
  };
}

}  // namespace planish::frontend::onnx
