// A block's self-attention: the projections, RoPE, and attention over the KV cache, with GQA and ALiBi.
#include <bit>
#include <cmath>

#include "import/models/decoder.h"
#include "import/models/rows.h"
#include "ir/graph/arithmetic.h"

namespace planish::importer::models {
namespace {

/// Where the count of heads is no power of two, the extra heads take slopes between the others'.
Value alibi_slopes(graph::Graph& graph, std::int64_t heads, double most_bias) {
  const auto regular = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
  std::vector<float> slopes;
  for (std::int64_t head = 0; head < heads; ++head) {
    const double steps = head < regular ? static_cast<double>(head + 1) : static_cast<double>(head - regular) + 0.5;
    slopes.push_back(static_cast<float>(std::exp2(-most_bias * steps / static_cast<double>(regular))));
  }
  return ops::constant(graph, HostTensor::of(ElementType::f32, {heads}, slopes));
}

}  // namespace

DecoderBlock::DecoderBlock(Decoder& decoder, std::int64_t index)
    : Weights(decoder, fmt::format("blk.{}.", index)), decoder_(decoder), index_(index) {}

std::vector<LinearWeights> DecoderBlock::qkv_weights() const {
  const std::int64_t queries = model_.heads * model_.key_length;
  const std::int64_t keys = model_.kv_heads * model_.key_length;
  const std::int64_t values = model_.kv_heads * model_.value_length;
  // Interleaved pairs are stored as halves, which RoPE reads as whole vectors. Scores do not depend on the order.
  const auto in_halves = [&](const LinearWeights& layer) {
    if (model_.rope_pairing == layers::RopePairing::halves) return layer;
    return layer.rows(interleaved_to_halves(layer.outputs(), model_.key_length, model_.rotated));
  };
  // If a file has neither form, the message names the one that the family's checkpoints have.
  if (!has("attn_qkv") && (has("attn_q") || model_.family.folder.names.find("attn_qkv=") == std::string::npos)) {
    return {in_halves(linear("attn_q", queries, model_.width)), in_halves(linear("attn_k", keys, model_.width)),
            linear("attn_v", values, model_.width)};
  }
  const LinearWeights all = linear("attn_qkv", queries + keys + values, model_.width);
  return {in_halves(all.rows(row_range(0, queries))), in_halves(all.rows(row_range(queries, keys))),
          all.rows(row_range(queries + keys, values))};
}

AttentionHeads DecoderBlock::qkv(Value x, double limit) const {
  const std::vector<LinearWeights> parts = qkv_weights();
  std::vector<Value> results;
  // Consecutive matrices of one type are stacked, and so take one matmul.
  while (results.size() < parts.size()) {
    const LinearWeights& first = parts[results.size()];
    std::vector<io::LazyTensor> weights;
    std::vector<io::LazyTensor> biases;
    for (const LinearWeights& part : std::span(parts).subspan(results.size())) {
      if (part.weight.dtype() != first.weight.dtype() || part.bias.has_value() != first.bias.has_value()) break;
      weights.push_back(part.weight);
      if (part.bias) biases.push_back(*part.bias);
    }
    Value all = apply({stacked(weights), biases.empty() ? std::nullopt : std::optional(stacked(biases))}, x);
    if (limit > 0) all = ops::clamp(all, -limit, limit);
    std::int64_t start = 0;
    for (const io::LazyTensor& weight : weights) {
      results.push_back(ops::slice(all, 1, start, weight.shape()[0]));
      start += weight.shape()[0];
    }
  }
  return {ops::reshape(results[0], {x.dim(0), model_.heads, model_.key_length}),
          ops::reshape(results[1], {x.dim(0), model_.kv_heads, model_.key_length}),
          ops::reshape(results[2], {x.dim(0), model_.kv_heads, model_.value_length})};
}

AttentionHeads DecoderBlock::rms_norm_heads(const AttentionHeads& heads) const {
  return {rms_norm(heads.queries, "attn_q_norm"), rms_norm(heads.keys, "attn_k_norm"), heads.values};
}

AttentionHeads DecoderBlock::rope(AttentionHeads heads) const {
  graph_.label = prefix_ + "rope";
  const layers::RopeTables& tables =
      decoder_.rope_tables(model_.windows[index_] > 0 ? model_.window_rope : model_.rope);
  heads.queries = layers::rope(heads.queries, tables);
  heads.keys = layers::rope(heads.keys, tables);
  return heads;
}

Value DecoderBlock::attention(const AttentionHeads& heads) const {
  graph_.label = prefix_ + "attention";
  const layers::CachedAttentionOptions options{
      .scale = model_.score_scale,
      .soft_cap = model_.score_cap,
      .window = model_.windows[index_],
      .alibi_slopes = model_.alibi_bias > 0 ? alibi_slopes(graph_, model_.heads, model_.alibi_bias) : Value(),
      // A quantised file has opted in to rounding.
      .cache =
          is_quantized(peek(has("attn_qkv") ? "attn_qkv" : "attn_k").dtype()) ? ElementType::f16 : ElementType::f32};
  const Value result =
      layers::cached_attention(prefix_ + "attention", heads.queries, heads.keys, heads.values, decoder_.rows_, options);
  const std::int64_t length = model_.heads * model_.value_length;
  return apply(linear("attn_output", model_.width, length), kept(ops::reshape(result, {result.dim(0), length})));
}

Value DecoderBlock::kept(Value x) const {
  graph_.label = prefix_ + "attention";
  return index_ + 1 == model_.layers ? ops::gather(x, decoder_.wanted_) : x;
}

}  // namespace planish::importer::models
