// Attention and rotary embeddings.

#include "ir/layers/attention.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"
#include "ir/graph/control.h"
#include "ir/layers/activations.h"
#include "ir/layers/rope.h"

namespace planish::importer::onnx {
namespace {

Value with_heads(const Call& call, std::size_t input, const char* count) {
  if (call.input(input).rank() == 3) return split_heads(call.input(input), call.count(count));
  if (call.count_if_set(count)) call.confirm(count, call.input(input, 4).dim(1));
  return call.input(input, 4);
}

std::int64_t window_size(const Call& call, const char* name) {
  const std::int64_t size = call.integer(name, -1);
  if (size < -1) throw Unsupported("the attribute '{}' is {}, but must be a count, or -1 for no limit", name, size);
  return std::min(size, kLargestSize);
}

/// The mask, with as many keys as there are, or with one for all.
Value attention_mask(const Call& call, ElementType dtype, const Dim& keys) {
  Value mask = call.optional(3);
  if (!mask) return {};
  if (mask.dtype() != ElementType::boolean) mask = cast(mask, dtype);
  // From opset 24 on, keys beyond the mask are hidden. Before, it broadcasts.
  if (mask.rank() == 0 || mask.dim(-1) == keys || (call.opset() < 24 && mask.dim(-1) == 1)) return mask;
  call.graph().require_at_most(mask.dim(-1), keys, "the mask has more keys than there are");
  return window_of(mask, mask.rank() - 1, 0, keys, mask.dtype() == ElementType::boolean ? 0 : -INFINITY);
}

/// Sets the keys that each query sees, from causality, the windows and nonpad_kv_seqlen.
void set_key_ranges(const Call& call, AttentionOperands& operands) {
  Graph& graph = call.graph();
  const Dim count = operands.queries.dim(2);
  Value first_query = size_as(graph, call.has_input(4) ? call.input(4).dim(2) : 0);
  if (call.has_input(6)) {
    operands.end = along(call.input(6), 0, 2);
    check_lengths(operands.end, operands.most_keys());
    if (!call.has_input(4)) first_query = operands.end - size_as(graph, count);
  }
  const Value positions = positions_along(graph, count, 1, 2) + first_query;
  const std::int64_t left = window_size(call, "left_window_size");
  std::int64_t right = window_size(call, "right_window_size");
  if (call.flag("is_causal")) right = 0;
  if (left >= 0) operands.begin = positions - size_as(graph, left);
  if (right < 0) return;
  const Value end = positions + size_as(graph, right + 1);
  operands.end = operands.end ? minimum(operands.end, end) : end;
}

Items attention(const Call& call) {
  const Value queries = with_heads(call, 0, "q_num_heads");
  const ElementType dtype = queries.dtype();
  const Value new_values = with_heads(call, 2, "kv_num_heads");
  const Value keys = appended(call.has_input(4) ? call.input(4, 4) : Value(), with_heads(call, 1, "kv_num_heads"));
  const Value values = appended(call.has_input(5) ? call.input(5, 4) : Value(), new_values);
  AttentionOperands operands{queries, keys, is_half(values.dtype()) ? values : cast(values, dtype)};
  operands.undefined_rows = UndefinedRows::zero_if_masked;
  set_key_ranges(call, operands);
  const Value scale = attention_scale(call, queries);
  const double cap = call.real("softcap", 0);
  const auto capped = [&](Value scores) { return cap == 0 ? scores : layers::soft_cap(scores, cap); };
  const Value mask = attention_mask(call, dtype, keys.dim(2));
  const ScoreModifier modifier = [&](Value products, const Capture& capture) {
    const Value scores = capped(products * capture(scale));
    return mask ? layers::masked(scores, capture(mask)) : scores;
  };

  // The stages that qk_matmul_output_mode chooses from. They also serve f64, which the primitive does not take.
  const Value products = grouped_matmul(queries, swap_last_axes(is_half(keys.dtype()) ? cast(keys, dtype) : keys));
  Values stages{products * scale, capped(products * scale)};
  stages.push_back(layers::masked_outside_ranges(modifier(products, std::identity()), operands, std::identity()));
  const Value precise = as_precise_as(call, "softmax_precision", stages[2]);
  stages.push_back(cast(layers::masked_softmax(precise), dtype));
  Value y;
  if (precise.dtype() != ElementType::f32) {
    y = grouped_matmul(stages[3], cast(values, dtype));
  } else if (call.has_input(6)) {
    // The unused end of a cache is not read.
    y = ops::attention(operands, modifier);
  } else {
    y = layers::masking_attention(operands, modifier, operands.begin ? values : new_values);
  }
  return {call.input(0).rank() == 3 ? merge_heads(y) : y, keys, values,
          stages[call.one_of("qk_matmul_output_mode", {0, 1, 2, 3})]};
}

/// The subgraphs may do anything, so this is spelled out, and `raise_attention` finds what it can.
Items flex_attention(const Call& call) {
  const ElementType dtype = call.input(0).dtype();
  const auto modified = [&](const char* name, Value x) {
    if (!call.has_attribute(name)) return x;
    const io::onnx::GraphProto& body = call.subgraph(name);
    const int declared = body.inputs.empty() ? 0 : body.inputs[0].type.element_type;
    const Value given = cast(x, declared == 0 ? dtype : storage_type(declared));
    return cast(reshape(tensor_of(call.scope().import_subgraph(body, {given}), 0), x.shape()), dtype);
  };
  const Value products = grouped_matmul(call.input(0, 4), swap_last_axes(call.input(1, 4)));
  const Value scores = modified("score_mod", products * attention_scale(call, call.input(0)));
  const Value weights = cast(layers::masked_softmax(as_precise_as(call, "softmax_precision", scores)), dtype);
  return {grouped_matmul(modified("prob_mod", weights), call.input(2, 4))};
}

Items rotary_embedding(const Call& call) {
  const Value x = with_heads(call, 0, "num_heads");
  const Dim turned = call.count_if_set("rotary_embedding_dim") ? call.count("rotary_embedding_dim") : x.dim(3);
  const auto table = [&](std::size_t input) {
    const Value rows = call.has_input(3)
                           ? gather(call.input(input, 2), checked_ids(call.input(3, 2), call.input(input).dim(0)))
                           : call.input(input, 3);
    call.graph().require_at_most(turned / 2, rows.dim(2), "the tables have too few angles");
    return slice(rows, 2, 0, turned / 2);
  };
  const Value y = rope(x, table(1), table(2), call.flag("interleaved"));
  return {call.input(0).rank() == 3 ? merge_heads(y) : y};
}

}  // namespace

Value split_heads(Value x, const Dim& heads) {
  if (heads == 0) throw UserError("{} has no room for a head", x.type().str());
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Value grouped_matmul(Value left, Value right) {
  if (left.dim(1) == right.dim(1) || right.dim(1) == 1) return matmul(left, right);
  const Dim sharing = left.dim(1) / max(right.dim(1), 1);
  const Value repeated = broadcast(with_axis(right, 2), {sharing, right.dim(2), right.dim(3)});
  return matmul(left, reshape(repeated, {right.dim(0), left.dim(1), right.dim(2), right.dim(3)}));
}

Value attention_scale(const Call& call, Value queries) {
  const double scale = call.real("scale", 0);
  return scale == 0 ? 1 / sqrt(size_as(call.graph(), queries.dim(3), queries.dtype())) : scalar_like(queries, scale);
}

Value as_cached_in(Value past, Value rows) {
  return is_half(past.dtype()) && is_float(rows.dtype()) ? ops::cast(cast(rows, ElementType::f32), past.dtype()) : rows;
}

Value appended(Value past, Value rows) {
  return past ? concat({past, as_cached_in(past, rows)}, past.rank() - 2) : rows;
}

Importer in_f32_but_for(std::vector<std::size_t> caches, Importer importer) {
  return [caches = std::move(caches), importer = std::move(importer)](const Call& call) {
    return in_f32([&](const Call& wide) {
      Items inputs = wide.items();
      for (const std::size_t position : caches) {
        if (position < inputs.size()) inputs[position] = call.items()[position];
      }
      return importer(wide.with(inputs));
    })(call);
  };
}

Value rope(Value x, Value cosines, Value sines, bool interleaved) {
  return layers::rope(x, {with_axis(cosines, 1), with_axis(sines, 1)},
                      interleaved ? layers::RopePairing::interleaved : layers::RopePairing::halves);
}

Importers attention_importers() {
  return {
      {"Attention", in_f32_but_for({1, 2, 4, 5}, attention)},
      {"RotaryEmbedding", in_f32(rotary_embedding)},
      {"ai.onnx.preview.FlexAttention", in_f32(flex_attention)},
  };
}

}  // namespace planish::importer::onnx
