#include "io/known_models.h"

#include <algorithm>
#include <array>

namespace planish::io {

std::span<const ggml::LegacyLayout> ggml::legacy_layouts() {
  constexpr std::string_view kContext = "context_length";
  constexpr std::string_view kRotary = "rope.dimension_count";
  constexpr std::string_view kMultiple = "feed_forward_multiple";
  // clang-format off
  static const std::vector<LegacyLayout> kLayouts{
      {.architecture = "llama", .fields = {kVocabulary, kEmbedding, kMultiple, kHeads, kLayers, kRotary, kFileType},
       .telltale = "attention.wq", .embedding = "tok_embeddings.weight", .layer_prefix = "layers.",
       .has_gguf_file_types = true,
       .split_by_columns = {"tok_embeddings.weight", ".attention.wo.weight", ".feed_forward.w2.weight"},
       .hidden_tensor = "layers.0.feed_forward.w1.weight", .keys_tensor = "layers.0.attention.wk.weight"},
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

std::span<const Pretokenizer> known_pretokenizers() {
  // The patterns are part of each model, and are spelt as in its tokenizer.json so that they can be recognised there.
  constexpr std::string_view kLlama3 =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kQwen2 =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kTekken =
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
      R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  constexpr std::string_view kGpt4o =
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
      R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  static const std::vector<Pretokenizer> kKnown{
      {.names = {"gpt-2", "phi-2"}, .patterns = {kByteLevelWords}},
      {.names = {"olmo", "mpt"}, .patterns = {kByteLevelWords}, .composes = true},
      {.names = {"smollm", "starcoder", "refact"}, .patterns = {kOneDigit, kByteLevelWords}},
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {kLlama3},
       .prefers_whole_words = true,
       .adds_begin = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {kLlama3}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .composes = true},
      {.names = {"tekken"}, .patterns = {kTekken}, .prefers_whole_words = true, .adds_begin = true},
      {.names = {"gpt-4o"}, .patterns = {kGpt4o}},
      {.names = {"falcon"},
       .patterns = {kPunctuationRun, kByteLevelWords},
       .later_patterns = {kDigitRun, "[0-9][0-9][0-9]"}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {kWordsBetweenMarks}},
  };
  return kKnown;
}

std::span<const TokenizerClass> known_tokenizer_classes() {
  static constexpr auto kClasses = std::to_array<TokenizerClass>(
      {{"GPT2", "gpt-2"}, {"CodeGen", "gpt-2"}, {"GPTNeoX", "olmo"}, {"Qwen2", "qwen2"}, {"Llama", ""}});
  return kClasses;
}

const TokenizerClass* find_tokenizer_class(std::string_view name) {
  const std::span<const TokenizerClass> classes = known_tokenizer_classes();
  const auto found = std::ranges::find(classes, name, &TokenizerClass::name);
  return found == classes.end() ? nullptr : &*found;
}

TokenizerDefaults tokenizer_defaults(std::string_view model) {
  static const std::vector<TokenizerDefaults> kDefaults{
      {{"bloom"}, "bloom"},
      {{"falcon"}, "falcon"},
      {{"gpt2", "gptj"}, "gpt-2", "GPT2"},
      {{"gptneox", "gpt_neox"}, "olmo", "GPTNeoX"},
      {{"mpt"}, "mpt", "GPTNeoX"},
      {.models = {"phi3"}, .strips_after_role_markers = true},
      {{"qwen2", "qwen3"}, "qwen2", "Qwen2"},
  };
  for (const TokenizerDefaults& defaults : kDefaults) {
    if (std::ranges::count(defaults.models, model) > 0) return defaults;
  }
  return {};
}

}  // namespace planish::io
