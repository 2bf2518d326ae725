#include "io/tensors/ggml_architectures.h"

namespace planish::io::ggml {

std::span<const Layout> layouts() {
  constexpr std::string_view kContext = "context_length";
  constexpr std::string_view kRotary = "rope.dimension_count";
  constexpr std::string_view kMultiple = "feed_forward_multiple";
  // clang-format off
  static const std::vector<Layout> kLayouts{
      {"llama", {kVocabulary, kEmbedding, kMultiple, kHeads, kLayers, kRotary, kFileType},
       "attention.wq", "tok_embeddings.weight", "layers."},
      {"gpt2", {kVocabulary, kContext, kEmbedding, kHeads, kLayers, kFileType},
       "model/wte", "model/wte", "model/h", Preamble::token_count},
      {"starcoder", {kVocabulary, kContext, kEmbedding, kHeads, kLayers, kFileType},
       "model/wte", "model/wte", "model/h", Preamble::token_count, false, false},
      {"gptj", {kVocabulary, kContext, kEmbedding, kHeads, kLayers, kRotary, kFileType},
       "attn.q_proj", "transformer.wte.weight", "transformer.h.", Preamble::token_count},
      {"gptneox", {kVocabulary, kContext, kEmbedding, kHeads, kLayers, kRotary, kParallelResidual, kFileType},
       "gpt_neox.", "gpt_neox.embed_in.weight", "gpt_neox.layers."},
      {"gptneox", {kVocabulary, kContext, kEmbedding, kHeads, kLayers, kRotary, kFileType},
       "gpt_neox.", "gpt_neox.embed_in.weight", "gpt_neox.layers."},
      {"bloom", {kVocabulary, kEmbedding, kMultiple, kHeads, kLayers, kFileType},
       "output_norm", "tok_embeddings.weight", "layers."},
      {"mpt", {kEmbedding, kContext, kHeads, kLayers, kVocabulary, kAlibiBias, kClamp, kFileType},
       "Wqkv", "transformer.wte.weight", "transformer.blocks."},
      {"replit", {kEmbedding, kContext, kHeads, kLayers, kVocabulary, kFileType},
       "Wqkv", "transformer.wte.weight", "transformer.blocks.", Preamble::none, true},
      {"falcon", {kVocabulary, kEmbedding, kHeads, kKeyValueHeads, kLayers, kFileType},
       "word_embeddings", "transformer.word_embeddings.weight", "transformer.h."},
      {"falcon", {kVocabulary, kEmbedding, kHeads, kLayers, kFileType},
       "word_embeddings", "transformer.word_embeddings.weight", "transformer.h."},
      {"whisper", {kVocabulary, "encoder.context_length", "encoder.embedding_length", "encoder.attention.head_count",
                   "encoder.block_count", kContext, kEmbedding, kHeads, kLayers, "mel_count", kFileType},
       "encoder.conv1", "decoder.token_embedding.weight", "decoder.blocks.", Preamble::mel_filters},
  };
  // clang-format on
  return kLayouts;
}

}  // namespace planish::io::ggml
