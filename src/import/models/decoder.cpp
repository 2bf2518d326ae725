#include "import/models/decoder.h"

#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/graph/language.h"
#include "ir/layers/activations.h"

namespace planish::importer::models {

Decoder::Decoder(graph::Graph& graph, const io::TensorFile& file, const TensorNames& names, Hyperparameters& model)
    : Weights(graph, file, names, model),
      tokens_(graph.add_input("tokens", {DType::i64, {Dim::symbol("tokens")}})),
      wanted_(graph.add_input("logits_at", {DType::i64, {Dim::symbol("wanted")}})) {
  const Dim& count = tokens_.dim(0);
  const Dim past = ops::past_length(graph);
  graph.require_at_most(past + count, model.context,
                        fmt::format("the context holds {} tokens, those of earlier runs included", model.context));
  check_range(tokens_, model.vocabulary,
              fmt::format("a token is not in the vocabulary; expected 0 to {}", model.vocabulary - 1));
  check_range(wanted_, count, "logits_at has a position that is not among this run's tokens");
  // Whatever depends on where a row is in its sequence reads these two.
  rows_.positions = ops::iota(graph, count) + ops::size_as(graph, past);
  length_ = ops::size_as(graph, past + count);
  if (!model.rope.long_frequencies.empty()) check_one_long_rope();
  embeddings_ = table("token_embd", model.vocabulary);
}

void Decoder::check_range(Value indices, const Dim& end, const std::string& message) const {
  graph_.label = "inputs";
  ops::check(ops::less(-1, indices) & ops::less(indices, ops::size_as(graph_, end)), message);
}

/// Every block's KV cache depends on which of LongRoPE's factors were used, so a run must use those of the runs before
/// it. A cache of its own records the choice for each position, and attention with equal scores averages the record.
void Decoder::check_one_long_rope() const {
  graph_.label = "rope_factors";
  const std::int64_t longest = model_.rope.longest_unscaled;
  const Value choice = ops::cast(ops::less(static_cast<double>(longest), length_), DType::f32);
  const Value zeros = ops::filled(graph_, DType::f32, {tokens_.dim(0), 1, 2}, 0);
  const Value flags = ops::cast(ops::equal(ops::cast(ops::iota(graph_, 2), DType::f32), choice), DType::f32);
  const Value shares = layers::cached_attention("rope_factors", zeros, zeros, zeros + flags, rows_, {});
  ops::check(
      ops::equal(shares * (1 - flags), 0),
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

Value Decoder::logits(Value x) const {
  graph_.label = "output";
  x = project(x, has("output") ? table("output", model_.vocabulary) : embeddings_);
  if (const std::optional<io::LazyTensor> biases = bias("output", model_.vocabulary)) x = x + parameter(*biases);
  return model_.logit_cap > 0 ? layers::soft_cap(x, model_.logit_cap) : x;
}

graph::GraphPtr build_decoder(const io::TensorFile& file, const TensorNames& names, Hyperparameters model) {
  auto graph = std::make_unique<graph::Graph>();
  Decoder decoder(*graph, file, names, model);
  graph->add_output("logits", model.family.forward(decoder));
  decoder.refuse_unused();
  return graph;
}

}  // namespace planish::importer::models
