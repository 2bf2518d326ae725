#include "import/models/decoder.h"

#include <array>
#include <bit>
#include <cmath>

#include "import/models/rows.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/layers/activations.h"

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

DecoderBlock::DecoderBlock(Decoder& decoder, std::int64_t index) : Weights(decoder, index), decoder_(decoder) {}

std::int64_t DecoderBlock::kv_heads() const {
  const std::int64_t count = model_.kv_heads[index_];
  if (count == 0) model_.keys.refuse("attention.head_count_kv", fmt::format("at least 1 for layer {}", index_));
  return count;
}

std::int64_t DecoderBlock::key_length() const {
  return model_.windows[index_] > 0 && model_.window_head_length > 0 ? model_.window_head_length : model_.key_length;
}

std::int64_t DecoderBlock::value_length() const {
  return model_.windows[index_] > 0 && model_.window_head_length > 0 ? model_.window_head_length : model_.value_length;
}

std::vector<LinearWeights> DecoderBlock::qkv_weights(const QkvOptions& options) const {
  const std::array<std::string, 3> names{"attn_q", "attn_k", "attn_v"};
  const Extents lengths{model_.heads * key_length() * (options.has_gates ? 2 : 1), kv_heads() * key_length(),
                        kv_heads() * value_length()};
  const bool is_interleaved = model_.rope_pairing == layers::RopePairing::interleaved;
  // If a file has neither form, the message names the one that the family's checkpoints have.
  const bool is_fused =
      has("attn_qkv") || (!has("attn_q") && model_.family.folder.names.find("attn_q=") == std::string::npos);
  const auto rows_of = [&](int part, std::int64_t first) {
    if (!is_fused) return linear(names.at(part), lengths[part], model_.width);
    const LinearWeights all = linear("attn_qkv", lengths[0] + lengths[1] + lengths[2], model_.width);
    const Extents order = row_range(first, lengths[part]);
    return is_interleaved ? all.part(names.at(part), order) : all.rows(order);
  };
  std::vector<LinearWeights> parts;
  std::int64_t first = 0;
  for (int part = 0; part < options.parts; first += lengths[part++]) {
    parts.push_back(rows_of(part, first));
    // Interleaved pairs are stored as halves, which RoPE reads as whole vectors. Scores do not depend on the order.
    if (is_interleaved && part < 2)
      parts.back() = parts.back().rows(interleaved_to_halves(lengths[part], key_length(), model_.rotated));
  }
  return parts;
}

AttentionHeads DecoderBlock::qkv(Value x, const QkvOptions& options) const {
  std::vector<Value> results = apply_each(qkv_weights(options), x);
  if (options.limit > 0) {
    for (Value& result : results) result = ops::clamp(result, -options.limit, options.limit);
  }
  AttentionHeads heads;
  heads.queries = ops::reshape(results[0], {x.dim(0), model_.heads, key_length() * (options.has_gates ? 2 : 1)});
  if (options.has_gates) {
    heads.gates = ops::slice(heads.queries, 2, key_length(), key_length());
    heads.queries = ops::slice(heads.queries, 2, 0, key_length());
  }
  if (options.parts > 1) heads.keys = ops::reshape(results[1], {x.dim(0), kv_heads(), key_length()});
  if (options.parts > 2) heads.values = ops::reshape(results[2], {x.dim(0), kv_heads(), value_length()});
  return heads;
}

AttentionHeads DecoderBlock::rms_norm_heads(AttentionHeads heads) const {
  heads.queries = rms_norm(heads.queries, "attn_q_norm");
  if (heads.keys) heads.keys = rms_norm(heads.keys, "attn_k_norm");
  return heads;
}

AttentionHeads DecoderBlock::rope(AttentionHeads heads) const {
  if (model_.has_rope[index_] == 0) return heads;
  graph_.label = prefix_ + "rope";
  layers::RopeTables tables = decoder_.rope_tables(model_.windows[index_] > 0 ? model_.window_rope : model_.rope);
  if (shares_cache())
    tables = {ops::gather(tables.cosines, decoder_.wanted_), ops::gather(tables.sines, decoder_.wanted_)};
  heads.queries = layers::rope(heads.queries, tables);
  if (heads.keys) heads.keys = layers::rope(heads.keys, tables);
  return heads;
}

Value DecoderBlock::attention(const AttentionHeads& heads, Value sinks) const {
  graph_.label = prefix_ + "attention";
  layers::CachedAttentionOptions options{
      .scale = model_.score_scale,
      .soft_cap = model_.score_cap,
      .window = model_.windows[index_],
      .alibi_slopes = model_.alibi_bias > 0 ? alibi_slopes(graph_, model_.heads, model_.alibi_bias) : Value(),
      .sinks = sinks};
  if (heads.keys) {
    // A quantised file has opted in to rounding.
    if (is_quantized(peek(has("attn_qkv") ? "attn_qkv" : "attn_k").dtype())) options.cache = ElementType::f16;
    decoder_.caches_[options.window] =
        layers::write_kv_cache(prefix_ + "attention", heads.keys, heads.values, decoder_.rows_, options);
  }
  layers::KvCache cache = decoder_.caches_.at(options.window);
  if (shares_cache()) {
    cache.rows.positions = ops::gather(cache.rows.positions, decoder_.wanted_);
    cache.rows.sequences = ops::gather(cache.rows.sequences, decoder_.wanted_);
  }
  Value result = layers::attend(heads.queries, cache, options);
  if (heads.gates) result = result * ops::sigmoid(heads.gates);
  const std::int64_t length = model_.heads * value_length();
  return apply(linear("attn_output", model_.width, length), kept(ops::reshape(result, {result.dim(0), length})));
}

Value DecoderBlock::convolve(const std::string& name, Value x, std::int64_t width) const {
  const std::int64_t channels = x.dim(1).constant();
  x = layers::causal_convolution(prefix_ + name, x, floats(name, {channels, width}), decoder_.rows_);
  const std::optional<io::LazyTensor> biases = bias(name, {channels});
  return biases ? x + parameter(*biases) : x;
}

Value DecoderBlock::gated_delta_rule(const layers::DeltaNetHeads& heads) const {
  graph_.label = prefix_ + "delta_rule";
  return layers::gated_delta_rule(prefix_ + "delta_rule", heads, decoder_.rows_);
}

Value DecoderBlock::add_attention(Value x, const AttentionHeads& heads, Value sinks) const {
  x = kept(x);
  return x + attention(heads, sinks);
}

Value DecoderBlock::kept(Value x) const {
  graph_.label = prefix_ + "attention";
  return index_ + 1 == model_.layers - model_.sharing_layers ? ops::gather(x, decoder_.wanted_) : x;
}

Decoder::Decoder(graph::Graph& graph, const TensorNames& names, Hyperparameters& model)
    : Weights(graph, names, model),
      tokens_(graph.add_input("tokens", {ElementType::i64, {Dim::symbol("tokens")}})),
      wanted_(graph.add_input("logits_at", {ElementType::i64, {Dim::symbol("wanted")}})) {
  const Dim& count = tokens_.dim(0);
  const std::string too_long =
      fmt::format("the context holds {} tokens, those of earlier runs included", model.context);
  rows_ = ops::sequence_rows(graph, count);
  // The session's own sequence is refused by its sizes, before anything is allocated for it.
  graph.require_at_most(ops::past_length(graph) + count, rows_.block_table.dim(0) * model.context, too_long);
  graph.label = "inputs";
  ops::check({{ops::is_index_below(rows_.positions, model.context), too_long},
              {ops::is_index_below(tokens_, model.vocabulary),
               fmt::format("a token is not in the vocabulary; expected 0 to {}", model.vocabulary - 1)}});
  ops::check(ops::is_index_below(wanted_, count), "logits_at has a position that is not among this run's tokens");
  length_ = ops::sequence_lengths(rows_);
  if (!model.rope.long_frequencies.empty()) check_one_long_rope();
  embeddings_ = stored("token_embd", {model.vocabulary, model.width});
}

/// Every block's KV cache depends on which of LongRoPE's factors were used, so a run must use those of the runs before
/// it. A state of its own records the choice for each position, which must be that of the sequence's first.
void Decoder::check_one_long_rope() const {
  graph_.label = "rope_factors";
  const std::int64_t longest = model_.rope.longest_unscaled;
  const Value choices = ops::cast(ops::less(static_cast<double>(longest), length_), ElementType::i32);
  const Value before =
      ops::declare_state(graph_, "rope_factors", graph::StatePool::pages, {ElementType::i32, {graph::kPagePositions}});
  const Value record = ops::write_rows(before, choices, ops::places_in_pages(rows_), 1);
  ops::commit_state(record);
  const Value first_pages =
      ops::gather(ops::flatten(rows_.block_table), rows_.sequences * ops::size_as(graph_, rows_.block_table.dim(1)));
  ops::check(
      ops::equal(ops::gather(ops::pick(record, 1, 0), first_pages), choices),
      fmt::format("LongRoPE turns a sequence of more than {} tokens by other factors than a shorter one, and the "
                  "cache holds the other kind; truncate the state to 0, and give the sequence in one run",
                  longest));
}

const layers::RopeTables& Decoder::rope_tables(const layers::RopeFrequencies& rope) {
  const auto [known, is_new] = rope_tables_.try_emplace(&rope);
  if (is_new) known->second = layers::rope_tables(rope, rows_.positions, length_);
  return known->second;
}

std::vector<DecoderBlock> Decoder::blocks() {
  std::vector<DecoderBlock> all;
  all.reserve(model_.layers);
  for (std::int64_t index = 0; index < model_.layers; ++index) all.emplace_back(*this, index);
  return all;
}

Value Decoder::embed() const {
  const Value rows = ops::gather(ops::StoredWeights{embeddings_}, tokens_);
  return terms("token_embd", {model_.vocabulary, model_.width}).adapted_rows(rows, tokens_, loader());
}

Value Decoder::logits(Value x) const {
  graph_.label = "output";
  const Value matrix = has("output") ? stored("output", {model_.vocabulary, model_.width}) : embeddings_;
  const MatrixTerms own = terms("output", {model_.vocabulary, model_.width});
  const Value hidden = x;
  x = ops::matmul(own.ordered(hidden, loader()), ops::StoredWeights{.matrix = matrix, .fears_outliers = true});
  if (const std::optional<io::LazyTensor> factor = scale("output", 1)) x = x * parameter(*factor);
  x = own.adapted(x, hidden, loader());
  if (const std::optional<io::LazyTensor> biases = bias("output", {model_.vocabulary})) x = x + parameter(*biases);
  return model_.logit_cap > 0 ? layers::soft_cap(x, model_.logit_cap) : x;
}

graph::GraphPtr build_decoder(const TensorNames& names, Hyperparameters model) {
  auto graph = std::make_unique<graph::Graph>();
  Decoder decoder(*graph, names, model);
  graph->add_output("logits", model.family.forward(decoder));
  decoder.refuse_unused();
  return graph;
}

}  // namespace planish::importer::models
