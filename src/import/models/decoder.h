// What all decoders share. A family's `forward` composes its graph from these two classes.
#pragma once

#include <map>

#include "import/models/weights.h"
#include "ir/graph/stored_weights.h"
#include "ir/layers/attention.h"
#include "ir/layers/recurrent.h"

namespace planish::importer::models {

using graph::Value;

/// The projections that attention takes, each f32[rows, heads, length].
struct AttentionHeads {
  Value queries;
  Value keys;
  Value values;
  Value gates = {};  ///< If given, their sigmoids multiply the result of attention.
};

struct QkvOptions {
  double limit = 0;        ///< If positive, the results are clamped to it.
  int parts = 3;           ///< 2 leaves out the values, and 1 the keys too.
  bool has_gates = false;  ///< In attn_q, each head's gates follow its queries.
};

/// One transformer block: the tensors under "blk.N.", and self-attention over that block's KV cache.
class DecoderBlock : public Weights {
 public:
  DecoderBlock(Decoder& decoder, std::int64_t index);

  /// This block's sizes. `kv_heads` throws FormatError if the file gives it none.
  std::int64_t kv_heads() const;
  std::int64_t key_length() const;
  std::int64_t value_length() const;
  /// A block that reads an earlier one's KV cache keeps no state, and so gets only the rows whose logits are wanted.
  bool shares_cache() const { return index_ >= model_.layers - model_.sharing_layers; }

  /// From attn_q, attn_k and attn_v, or from attn_qkv.
  AttentionHeads qkv(Value x, const QkvOptions& options = {}) const;
  /// With attn_q_norm and attn_k_norm.
  AttentionHeads rms_norm_heads(AttentionHeads heads) const;
  AttentionHeads rope(AttentionHeads heads) const;
  /// Causal attention with the model's scale, soft cap, window and ALiBi, and then attn_output. Gives the `kept` rows.
  /// Without keys, it reads the cache of the last block that has one and the same window. `sinks` is f32[heads].
  Value attention(const AttentionHeads& heads, Value sinks = {}) const;
  /// The causal convolution of `x`, f32[rows, channels], with the taps called `name`, and their bias if there is one.
  Value convolve(const std::string& name, Value x, std::int64_t width) const;
  Value gated_delta_rule(const layers::DeltaNetHeads& heads) const;
  /// The residual connection: the `kept` rows of `x`, plus `attention`.
  Value add_attention(Value x, const AttentionHeads& heads, Value sinks = {}) const;
  /// The rows of `x` that are still needed once this block has mixed them. After the last block that keeps state,
  /// those are only the rows whose logits are wanted.
  Value kept(Value x) const;

 private:
  std::vector<LinearWeights> qkv_weights(const QkvOptions& options) const;

  Decoder& decoder_;
};

/// The skeleton of a decoder: its inputs and their checks, each row's position, and the logits.
class Decoder : public Weights {
 public:
  Decoder(graph::Graph& graph, const TensorNames& names, Hyperparameters& model);

  /// The tokens' rows of token_embd.
  Value embed() const;
  Value tokens() const { return tokens_; }
  Value positions() const { return rows_.positions; }
  std::vector<DecoderBlock> blocks();
  /// The output layer, or else the embeddings again, and the model's soft cap.
  Value logits(Value x) const;

 private:
  friend class DecoderBlock;

  void check_one_long_rope() const;
  const layers::RopeTables& rope_tables(const layers::RopeFrequencies& rope);

  Value tokens_;
  Value wanted_;
  layers::SequenceRows rows_;
  Value length_;  ///< Of each row's sequence, with this call's tokens.
  Value embeddings_;
  std::map<const layers::RopeFrequencies*, layers::RopeTables> rope_tables_;
  std::map<std::int64_t, layers::KvCache> caches_;  ///< The latest for each window.
};

/// The graph of a model with GGUF's names. Its inputs are `tokens`, which its sequence inputs place, and `logits_at`,
/// the rows for which it gives `logits`. Throws FormatError for a tensor that is missing, has the wrong shape, or has
/// no place in the family, under the name that `names` has for it.
graph::GraphPtr build_decoder(const TensorNames& names, Hyperparameters model);

}  // namespace planish::importer::models
