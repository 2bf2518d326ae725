// The attention operators that ONNX Runtime's optimisers write.
#include "import/onnx/ops/families.h"

namespace planish::importer::onnx {
namespace {

/// A key is hidden by adding a large negative number, so a row without any key attends to all.
Value with_padding(const Call& call, Value scores, Value mask) {
  const double penalty = call.real("mask_filter_value", -10000);
  if (!mask) return scores;
  if (mask.rank() == 1) check_lengths(mask, scores.dim(3));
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
    throw Unsupported("a mask of {} is not supported", mask.type().str());
  }
  return scores + select(is_seen, 0, scalar_like(scores, penalty));
}

/// `past` is how many of the keys come from earlier runs.
Value attend(const Call& call, const Values& parts, const Dim& past, Value padding, Value bias) {
  const Value values = parts[2];
  Value scores =
      with_padding(call, plus_optional(scaled_scores(parts[0], parts[1], call.real("scale", 0)), bias), padding);
  if (call.flag("unidirectional")) {
    // As in ONNX Runtime, the last query sees every key even if there are more new keys than queries.
    Graph& graph = call.graph();
    const Value query = positions_along(graph, scores.dim(2), 2, 4);
    Value is_seen = at_most(iota(graph, scores.dim(3)), query + size_as(graph, past));
    if (scores.dim(3) != past + scores.dim(2)) is_seen = is_seen | equal(query, size_as(graph, scores.dim(2) - 1));
    scores = masked(scores, is_seen);
  }
  return merge_heads(matmul(softmax(scores, {3}), values));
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
  for (int i = 0; i < 3; ++i) {
    parts[i] = split_heads(plus_optional(matmul(call.input(0, 3), parts[i]), biases[i]), call.count("num_heads"));
    if (i > 0 && call.has_input(4))
      parts[i] = concat({cut(call.input(4, 5), 0, {1, 1})[i - 1], with_axis(parts[i], 0)}, 3);
    if (parts[i].rank() == 5) parts[i] = without_axis(parts[i], 0);
  }
  return {attend(call, parts, parts[1].dim(2) - parts[0].dim(2), call.optional(3), call.optional(5)),
          call.has_output(1) ? stacked({parts[1], parts[2]}, 0) : Value()};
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
  Dim fresh = 0;
  for (int i = 0; i < 3; ++i) {
    if (!parts[i]) throw Unsupported("input {} is missing", i);
    if (i > 0 && parts[i].rank() == 4) {
      fresh = parts[i].dim(2);
      continue;
    }
    if (parts[i].rank() != 3) throw UserError("input {} must have rank 3, but is {}", i, parts[i].type().str());
    fresh = parts[i].dim(1);
    if (call.has_input(3)) {
      call.graph().require_at_most(bias_start + parts[i].dim(2), call.input(3, 1).dim(0), "the bias is too short");
      parts[i] = parts[i] + slice(call.input(3), 0, bias_start, parts[i].dim(2));
    }
    bias_start += parts[i].dim(2);
    parts[i] = split_heads(parts[i], call.count("num_heads"));
    if (i > 0 && call.has_input(5 + i)) parts[i] = concat({call.input(5 + i, 4), parts[i]}, 2);
  }
  const Dim past = parts[1].dim(2) - fresh;
  return {attend(call, parts, past, call.optional(4), call.optional(5)), parts[1], parts[2]};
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
  const bool has_heads = call.integer("num_heads", 0) != 0;
  Value x = call.input(0);
  if (x.rank() == 3) x = split_heads(x, has_heads ? Dim(call.count("num_heads")) : x.dim(2) / turned);
  if (x.rank() != 4) throw UserError("input 0 must have rank 3 or 4, but is {}", x.type().str());
  if (has_heads) call.confirm("num_heads", x.dim(1));
  if (call.integer("rotary_embedding_dim", 0) != 0) {
    call.confirm("rotary_embedding_dim", turned);
  } else {
    call.graph().require_equal(x.dim(3), turned, "without rotary_embedding_dim, the tables must turn whole heads");
  }
  Value positions = call.input(1);
  if (positions.rank() != 2) positions = as_scalar(positions) + positions_along(call.graph(), x.dim(2), 1, 2);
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
  const Value lengths = reshape(cast(call.input(5), DType::i64), {parts[0].dim(0), 1, 1, 1}) + 1;
  check(less(0, lengths) & at_most(lengths, size_as(graph, total)), "seqlens_k must be below total_sequence_length");
  // A first prompt is padded on the right, so it starts at 0 whatever its length.
  const Value start = relu(lengths - size_as(graph, steps));
  check(at_most(start, size_as(graph, call.has_input(3) ? call.input(3, 4).dim(2) : 0)),
        "seqlens_k is out of range for the keys of the past");
  const Value positions = start + positions_along(graph, steps, 2, 4);
  for (int i = 0; i < 2 && call.flag("do_rotary"); ++i) {
    const Value rows =
        call.has_input(9) ? given_positions(call, steps, total) : reshape(positions, {positions.dim(0), steps});
    parts[i] = rotated(parts[i], rows, call.input(7, 2), call.input(8, 2), call.flag("rotary_interleaved"));
  }
  const Dim capacity = call.has_input(3) ? max(total, call.input(3, 4).dim(2)) : total;
  for (int i = 1; i < 3; ++i)
    parts[i] = updated_cache(call.has_input(3) ? call.input(2 + i, 4) : Value(), parts[i], start, capacity);

  Value scores = scaled_scores(parts[0], slice(parts[1], 2, 0, total), call.real("scale", 0));
  if (const double cap = call.real("softcap", 0); cap > 0) scores = tanh(scores / cap) * cap;
  const Value behind = positions - iota(graph, total);
  const bool is_causal = call.flag("causal", true);
  scores = masked(plus_optional(scores, call.optional(10)),
                  is_causal ? less(-1, behind) : less(iota(graph, total), lengths));
  if (call.integer("local_window_size", -1) != -1) {
    if (!is_causal) throw Unsupported("local_window_size must be -1 where causal is 0");
    scores = masked(scores, less(behind, size_as(graph, call.count("local_window_size"))));
  }
  Value weights = softmax(scores, {3});
  if (call.one_of("smooth_softmax", {-1, 0, 1}) == 1 || call.has_input(11)) {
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

}  // namespace planish::importer::onnx
