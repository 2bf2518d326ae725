// Attention and rotary embeddings.

#include "import/onnx/ops/families.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"
#include "ir/layers/rope.h"

namespace planish::importer::onnx {
namespace {

Value with_heads(const Call& call, std::size_t input, const char* count) {
  if (call.input(input).rank() == 3) return split_heads(call.input(input), call.count(count));
  if (call.integer(count, 0) != 0) call.confirm(count, call.input(input, 4).dim(1));
  return call.input(input, 4);
}

std::int64_t window_size(const Call& call, const char* name) {
  const std::int64_t size = call.integer(name, -1);
  if (size < -1) throw Unsupported("the attribute '{}' is {}, but must be a count, or -1 for no limit", name, size);
  return size;
}

Value with_attention_masks(const Call& call, Value scores) {
  Graph& graph = call.graph();
  if (Value mask = call.optional(3)) {
    if (mask.dtype() != DType::boolean) mask = cast(mask, scores.dtype());
    // From opset 24 on, keys beyond the mask are hidden. Before, it broadcasts.
    if (mask.rank() > 0 && mask.dim(-1) != scores.dim(3) && (call.opset() >= 24 || mask.dim(-1) != 1)) {
      graph.require_at_most(mask.dim(-1), scores.dim(3), "the mask has more keys than there are");
      Shape after(mask.rank(), 0);
      after.back() = scores.dim(3) - mask.dim(-1);
      mask = pad(mask, Shape(mask.rank(), 0), after, scalar_like(mask, mask.dtype() == DType::boolean ? 0 : -INFINITY));
    }
    scores = masked(scores, mask);
  }
  const Value keys = iota(graph, scores.dim(3));
  Value first_query = size_as(graph, call.has_input(4) ? call.input(4).dim(2) : 0);
  if (call.has_input(6)) {
    const Value lengths = along(call.input(6), 0, 4);
    check_lengths(lengths, scores.dim(3));
    scores = masked(scores, less(keys, lengths));
    if (!call.has_input(4)) first_query = lengths - size_as(graph, scores.dim(2));
  }
  const Value ahead = keys - (positions_along(graph, scores.dim(2), 2, 4) + first_query);
  const std::int64_t left = window_size(call, "left_window_size");
  std::int64_t right = window_size(call, "right_window_size");
  if (call.flag("is_causal")) right = 0;
  if (left >= 0) scores = masked(scores, at_most(-ahead, size_as(graph, left)));
  return right >= 0 ? masked(scores, at_most(ahead, size_as(graph, right))) : scores;
}

Items attention(const Call& call) {
  Value keys = with_heads(call, 1, "kv_num_heads");
  Value values = with_heads(call, 2, "kv_num_heads");
  if (call.has_input(4)) keys = concat({call.input(4, 4), keys}, 2);
  if (call.has_input(5)) values = concat({call.input(5, 4), values}, 2);
  Values stages{scaled_scores(with_heads(call, 0, "q_num_heads"), keys, call.real("scale", 0))};
  const double cap = call.real("softcap", 0);
  stages.push_back(cap != 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  stages.push_back(with_attention_masks(call, stages[1]));
  stages.push_back(cast(masked_softmax(as_precise_as(call, "softmax_precision", stages[2])), stages[2].dtype()));
  const Value y = grouped_matmul(stages[3], cast(values, stages[3].dtype()));
  return {call.input(0).rank() == 3 ? merge_heads(y) : y, keys, values,
          stages[call.one_of("qk_matmul_output_mode", {0, 1, 2, 3})]};
}

Items flex_attention(const Call& call) {
  const DType dtype = call.input(0).dtype();
  const auto modified = [&](const char* name, Value x) {
    if (!call.has_attribute(name)) return x;
    const io::onnx::Graph& body = call.subgraph(name);
    const int declared = body.inputs.empty() ? 0 : body.inputs[0].type.element_type;
    const Value given = cast(x, declared == 0 ? dtype : storage_type(declared));
    return cast(reshape(tensor_of(call.scope().import_subgraph(body, {given}), 0), x.shape()), dtype);
  };
  const Value scores = modified("score_mod", scaled_scores(call.input(0, 4), call.input(1, 4), call.real("scale", 0)));
  const Value weights = cast(masked_softmax(as_precise_as(call, "softmax_precision", scores)), dtype);
  return {grouped_matmul(modified("prob_mod", weights), call.input(2, 4))};
}

Items rotary_embedding(const Call& call) {
  const Value x = with_heads(call, 0, "num_heads");
  const Dim turned = call.integer("rotary_embedding_dim", 0) == 0 ? x.dim(3) : call.count("rotary_embedding_dim");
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

Value scaled_scores(Value queries, Value keys, double scale) {
  const Value factor =
      scale == 0 ? 1 / sqrt(size_as(keys.graph(), keys.dim(3), keys.dtype())) : scalar_like(keys, scale);
  return grouped_matmul(queries, swap_last_axes(keys)) * factor;
}

Value masked(Value scores, Value mask) {
  return mask.dtype() == DType::boolean ? select(mask, scores, -INFINITY) : scores + mask;
}

Value masked_softmax(Value scores) {
  const Extents last{scores.rank() - 1};
  const Value peak = reduce(Reduction::max, scores, last);
  const Value powers = exp(scores - select(equal(peak, -INFINITY), 0, peak));
  // The peak alone adds 1, so a smaller sum is that of a hidden row.
  return powers / maximum(sum(powers, last), 1);
}

Value rope(Value x, Value cosines, Value sines, bool interleaved) {
  return layers::rope(x, {with_axis(cosines, 1), with_axis(sines, 1)},
                      interleaved ? layers::RopePairing::interleaved : layers::RopePairing::halves);
}

Importers attention_importers() {
  return {
      {"Attention", in_f32(attention)},
      {"RotaryEmbedding", in_f32(rotary_embedding)},
      {"ai.onnx.preview.FlexAttention", in_f32(flex_attention)},
  };
}

}  // namespace planish::importer::onnx
