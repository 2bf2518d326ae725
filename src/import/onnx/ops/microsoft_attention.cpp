// The attention operators that ONNX Runtime's optimisers write.
#include "import/onnx/ops/families.h"
#include "ir/graph/update_cache.h"
#include "ir/layers/activations.h"
#include "ir/layers/attention.h"

namespace planish::importer::onnx {
namespace {

/// What `mask` adds to scores of this shape: a large negative number for each hidden key. A row whose keys are all
/// hidden therefore attends to all of them.
Value padding_bias(const Call& call, const Shape& scores, Value mask) {
  const double penalty = call.real("mask_filter_value", -10000);
  if (!mask) return {};
  if (mask.rank() == 1) check_lengths(mask, scores[3]);
  const Dim& batch = scores[0];
  const Value keys = cast(iota(call.graph(), scores[3]), mask.dtype());
  Value is_seen;
  if (mask.rank() == 2 || mask.rank() == 3) {
    is_seen = with_axis(less(0, mask.rank() == 2 ? with_axis(mask, 1) : mask), 1);
  } else if (mask.rank() == 1 && mask.dim(0) == batch * 2) {
    is_seen =
        less(keys, along(slice(mask, 0, 0, batch), 0, 4)) & at_most(along(slice(mask, 0, batch, batch), 0, 4), keys);
  } else if (mask.rank() == 1) {
    is_seen = less(keys, along(reshape(mask, {batch}), 0, 4));
  } else {
    throw Unsupported("a mask of {} is not supported", mask.type().str());
  }
  return select(is_seen, 0, filled(call.graph(), ElementType::f32, {}, penalty));
}

/// `parts` are the queries, keys and values. The values end with `new_values`, those of this run.
Value attend(const Call& call, const Values& parts, Value new_values, Value padding, Value bias) {
  const Dim& fresh = new_values.dim(2);
  Graph& graph = call.graph();
  AttentionOperands operands{parts[0], parts[1], parts[2]};
  const Dim count = parts[0].dim(2);
  const Dim keys = parts[1].dim(2);
  if (call.flag("unidirectional")) {
    const Value query = positions_along(graph, count, 1, 2);
    operands.end = query + size_as(graph, keys - fresh + 1);
    // As in ONNX Runtime, the last query sees every key even if there are more new keys than queries.
    if (fresh != count)
      operands.end = select(equal(query, size_as(graph, count - 1)), size_as(graph, keys), operands.end);
  }
  const Value scale = attention_scale(call, parts[0]);
  const Values addends{bias, padding_bias(call, operands.scores_shape(), padding)};
  const auto modifier = [&](Value products, const Capture& capture) {
    Value scores = products * capture(scale);
    for (const Value addend : addends) scores = addend ? scores + capture(addend) : scores;
    return scores;
  };
  return merge_heads(layers::masking_attention(operands, modifier, new_values));
}

Items fused_attention(const Call& call) {
  call.one_of("do_rotary", {0});
  call.one_of("past_present_share_buffer", {0});
  const Value weights = call.input(1, 2);
  const Extents given = call.integers("qkv_hidden_sizes", {});
  if (!given.empty() && given.size() != 3) throw Unsupported("qkv_hidden_sizes needs three entries");
  const Shape widths = given.empty() ? Shape(3, weights.dim(1) / 3) : Shape(given.begin(), given.end());
  Values parts = cut(weights, 1, widths);
  const Values biases = call.has_input(2) ? cut(call.input(2, 1), 0, widths) : Values(3);
  for (int i = 0; i < 3; ++i)
    parts[i] = split_heads(plus_optional(matmul(call.input(0, 3), parts[i]), biases[i]), call.count("num_heads"));
  const Value past = call.has_input(4) ? call.input(4, 5) : Value();
  const Value present = call.has_output(1) ? appended(past, stacked({parts[1], parts[2]}, 0)) : Value();
  const Value new_values = parts[2];
  for (int i = 1; i < 3 && past; ++i) parts[i] = appended(without_axis(cut(past, 0, {1, 1})[i - 1], 0), parts[i]);
  return {attend(call, parts, new_values, call.optional(3), call.optional(5)), present};
}

Items multi_head_attention(const Call& call) {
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
  Value new_rows;
  for (int i = 0; i < 3; ++i) {
    if (!parts[i]) throw Unsupported("input {} is missing", i);
    if (i > 0 && parts[i].rank() == 4) {
      new_rows = parts[i];
      continue;
    }
    if (parts[i].rank() != 3) throw UserError("input {} must have rank 3, but is {}", i, parts[i].type().str());
    if (call.has_input(3)) {
      call.graph().require_at_most(bias_start + parts[i].dim(2), call.input(3, 1).dim(0), "the bias is too short");
      parts[i] = parts[i] + slice(call.input(3), 0, bias_start, parts[i].dim(2));
    }
    bias_start += parts[i].dim(2);
    parts[i] = split_heads(parts[i], call.count("num_heads"));
    new_rows = parts[i];
    if (i > 0 && call.has_input(5 + i)) parts[i] = appended(call.input(5 + i, 4), parts[i]);
  }
  return {attend(call, parts, new_rows, call.optional(4), call.optional(5)), parts[1], parts[2]};
}

/// `positions` is [batch or 1, steps].
Value rotated(Value x, Value positions, Value cosines, Value sines, bool interleaved) {
  x.graph().require_equal(positions.dim(1), x.dim(2), "each step needs a position");
  const Value rows = checked_ids(positions, min(cosines.dim(0), sines.dim(0)));
  return rope(x, gather(cosines, rows), gather(sines, rows), interleaved);
}

Items rotary(const Call& call) {
  const Value cosines = call.input(2, 2);
  if (cosines.dim(1) == 0) throw UserError("the tables have no angles");
  const Dim turned = cosines.dim(1) * 2;
  const std::optional<std::int64_t> heads = call.count_if_set("num_heads");
  Value x = call.input(0);
  if (x.rank() == 3) x = split_heads(x, heads ? *heads : x.dim(2) / turned);
  if (x.rank() != 4) throw UserError("input 0 must have rank 3 or 4, but is {}", x.type().str());
  if (heads) call.confirm("num_heads", x.dim(1));
  if (call.count_if_set("rotary_embedding_dim")) {
    call.confirm("rotary_embedding_dim", turned);
  } else {
    call.graph().require_equal(x.dim(3), turned, "without rotary_embedding_dim, the tables must turn whole heads");
  }
  Value positions = call.input(1);
  if (positions.rank() != 2) positions = as_scalar(positions) + positions_along(call.graph(), x.dim(2), 1, 2);
  const Value y = rotated(x, positions, cosines, call.input(3, 2), call.flag("interleaved"));
  return {call.input(0).rank() == 3 ? merge_heads(y) : y};
}

/// Inputs 14 and 15 are the gains of a norm over each head of the queries and of the keys.
Value with_head_norm(const Call& call, Value x, bool is_query) {
  const double epsilon = call.real(is_query ? "q_norm_epsilon" : "k_norm_epsilon", call.real("qk_norm_epsilon", 1e-6));
  return layer_norm(x, call.input(is_query ? 14 : 15, 1), {}, 3, epsilon, false)[0].tensor;
}

/// [batch or 1, steps]. A first prompt takes only the first of the given positions, and counts on from there.
Value given_positions(const Call& call, const Dim& steps, const Dim& total) {
  Graph& graph = call.graph();
  const Value given = call.input(9, 2);
  graph.require_equal(given.dim(1), steps, "each step needs a position");
  const Value counted = window_of(flatten(given), 0, 0, 1) + iota(graph, steps);
  return select(equal(size_as(graph, steps), size_as(graph, total)), counted, given);
}

Items group_query_attention(const Call& call) {
  call.one_of("sliding_window_cache", {0});
  call.choice("k_quant_type", {"NONE"});
  call.choice("v_quant_type", {"NONE"});
  Graph& graph = call.graph();
  const std::int64_t heads = call.count("num_heads");
  const std::int64_t shared = call.count("kv_num_heads");
  Values parts = call.has_input(1) ? Values{split_heads(call.input(0, 3), heads), split_heads(call.input(1, 3), shared),
                                            split_heads(call.input(2, 3), shared)}
                                   : cut(split_heads(call.input(0, 3), heads + 2 * shared), 1, {heads, shared, shared});
  const Dim steps = parts[0].dim(2);
  graph.require_equal(parts[1].dim(2), steps, "the queries and the keys must have one length");
  for (int i = 0; i < 2 && (call.has_input(14) || call.has_input(15)); ++i)
    parts[i] = with_head_norm(call, parts[i], i == 0);
  const Dim total = call.size("total_sequence_length", 6);
  const Value lengths = reshape(cast(call.input(5), ElementType::i64), {parts[0].dim(0), 1}) + 1;
  check(less(0, lengths) & at_most(lengths, size_as(graph, total)), "seqlens_k must be below total_sequence_length");
  // A first prompt is padded on the right, so it starts at 0 whatever its length.
  const Value start = relu(lengths - size_as(graph, steps));
  check(at_most(start, size_as(graph, call.has_input(3) ? call.input(3, 4).dim(2) : 0)),
        "seqlens_k is out of range for the keys of the past");
  const Value positions = start + positions_along(graph, steps, 1, 2);
  for (int i = 0; i < 2 && call.flag("do_rotary"); ++i) {
    const Value rows = call.has_input(9) ? given_positions(call, steps, total) : positions;
    parts[i] = rotated(parts[i], rows, call.input(7, 2), call.input(8, 2), call.flag("rotary_interleaved"));
  }
  const Dim capacity = call.has_input(3) ? max(total, call.input(3, 4).dim(2)) : total;
  for (int i = 1; i < 3; ++i) {
    const Value past = call.has_input(3) ? call.input(2 + i, 4) : slice(parts[i], 2, 0, 0);
    parts[i] = update_cache(past, as_cached_in(past, parts[i]), flatten(start), 2, capacity, CacheUpdate::append);
  }

  AttentionOperands operands{parts[0], slice(parts[1], 2, 0, total), slice(parts[2], 2, 0, total)};
  const bool is_causal = call.flag("causal", true);
  operands.end = is_causal ? positions + 1 : lengths;
  if (call.integer("local_window_size", -1) != -1) {
    if (!is_causal) throw Unsupported("local_window_size must be -1 where causal is 0");
    operands.begin = operands.end - size_as(graph, call.count("local_window_size"));
  }
  if (call.one_of("smooth_softmax", {-1, 0, 1}) == 1 || call.has_input(11))
    operands.sinks =
        call.has_input(11) ? broadcast(flatten(call.input(11)), {heads}) : filled(graph, ElementType::f32, {heads}, 0);
  const Value scale = attention_scale(call, parts[0]);
  const double cap = call.real("softcap", 0);
  const Value bias = call.optional(10);
  const Value y = ops::attention(operands, [&](Value products, const Capture& capture) {
    Value scores = products * capture(scale);
    if (cap > 0) scores = layers::soft_cap(scores, cap);
    return bias ? scores + capture(bias) : scores;
  });
  return {merge_heads(y), parts[1], parts[2]};
}

}  // namespace

Importers microsoft_attention_importers() {
  return {
      {"com.microsoft.Attention", in_f32_but_for({4}, fused_attention)},
      {"com.microsoft.GroupQueryAttention", in_f32_but_for({3, 4}, group_query_attention)},
      {"com.microsoft.MultiHeadAttention", in_f32_but_for({6, 7}, multi_head_attention)},
      {"com.microsoft.RotaryEmbedding", in_f32(rotary)},
  };
}

}  // namespace planish::importer::onnx
