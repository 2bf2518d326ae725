#include "import/models/decoder.h"

#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/layers/activations.h"

namespace planish::importer::models {

Decoder::Decoder(graph::Graph& graph, const io::TensorFile& file, const TensorNames& names, Hyperparameters& model)
    : Weights(graph, file, names, model),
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

Value Decoder::logits(Value x) const {
  graph_.label = "output";
  x = project(x, has("output") ? stored("output", {model_.vocabulary, model_.width}) : embeddings_);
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
