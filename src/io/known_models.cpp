#include "io/known_models.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace planish::io {
namespace {

// The patterns are part of each model. Most are made of the same few alternatives.
constexpr std::string_view kContractions = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
constexpr std::string_view kLetters = R"([^\r\n\p{L}\p{N}]?\p{L}+)";
constexpr std::string_view kThreeDigits = R"(\p{N}{1,3})";
constexpr std::string_view kSigns = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
constexpr std::string_view kSignsAndSlashes = R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)";
constexpr std::string_view kSpacing = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLines = R"([^\n]+|\n+)";
constexpr std::string_view kWordsBetweenMarks = R"( ?[^(\s|.,!?…。，、।۔،)]+)";
constexpr std::string_view kHanAndKana = R"([\u4e00-\u9fa5\u3040-\u30ff]+)";
constexpr std::string_view kWideScripts = R"([\u0800-\u9fa5\uac00-\ud7ff]+)";
constexpr std::string_view kSignedLetters = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)";
constexpr std::string_view kSymbols = R"( ?[\p{P}\p{S}]+[\r\n]*)";
constexpr std::string_view kDigitsFromTheRight = R"(\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N})))";
/// The letters that have a case, as DeepSeek LLM lists them.
constexpr std::string_view kListedLetters =
    R"(\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373)"
    R"(\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f)"
    R"(\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77)"
    R"(\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d)"
    R"(\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb)"
    R"(\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128)"
    R"(\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4)"
    R"(\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf)"
    R"(\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\x{10400}-\x{1044f}\x{104b0}-\x{104d3})"
    R"(\x{104d8}-\x{104fb}\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}\x{118a0}-\x{118df}\x{1e900}-\x{1e943}]+)";

std::string any_of(std::initializer_list<std::string_view> alternatives) { return join(alternatives, "|"); }

/// Words that end where a capital follows a small letter, each with an optional `ending`.
std::string cased_words(std::string_view ending = {}, std::string_view restriction = {}) {
  return fmt::format(
      R"({0}[\p{{Lu}}\p{{Lt}}{1}]*[\p{{Ll}}{1}]+(?:{2})?|{0}[\p{{Lu}}\p{{Lt}}{1}]+[\p{{Ll}}{1}]*(?:{2})?)",
      R"([^\r\n\p{L}\p{N}]?)", fmt::format(R"(\p{{Lm}}\p{{Lo}}\p{{M}}{})", restriction), ending);
}

std::vector<Pretokenizer> pretokenizers_of_one_pattern() {
  const std::string words(kByteLevelWords);
  const std::string llama3 = any_of({kContractions, kLetters, kThreeDigits, kSigns, kSpacing});
  const std::string qwen2 = any_of({kContractions, kLetters, kOneDigit, kSigns, kSpacing});
  const std::string gpt4o = any_of({cased_words(kContractions), kThreeDigits, kSignsAndSlashes, kSpacing});
  return {
      {.names = {"gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "jais", "trillion", "granite-docling"},
       .patterns = {words}},
      {.names = {"olmo", "mpt"}, .patterns = {words}, .composes = true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "lfm2", "falcon3", "falcon-h1", "midm-2.0"},
       .patterns = {llama3},
       .prefers_whole_words = true,
       .adds_begin = true},
      {.names = {"glm4", "glm5"}, .patterns = {llama3}, .prefers_whole_words = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {llama3}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {qwen2}, .composes = true},
      {.names = {"stablelm2", "hunyuan", "solar-open", "grok-2", "megrez", "kormo", "domyn-edge", "bailingmoe",
                 "bailingmoe2", "llada-moe"},
       .patterns = {qwen2}},
      {.names = {"qwen35"},
       .patterns = {any_of({kContractions, R"([^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+)", kOneDigit,
                            R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)", kSpacing})}},
      {.names = {"tekken", "pixtral"},
       .patterns = {any_of({cased_words(), kOneDigit, kSignsAndSlashes, kSpacing})},
       .prefers_whole_words = true,
       .adds_begin = true},
      {.names = {"tekken-num3"},
       .patterns = {any_of({cased_words(), kDigitsFromTheRight, kSignsAndSlashes, kSpacing})},
       .prefers_whole_words = true,
       .adds_begin = true},
      {.names = {"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"},
       .patterns = {gpt4o},
       .stands_for_whole_words = true},
      {.names = {"inkling2"}, .patterns = {gpt4o}, .prefers_whole_words = true},
      {.names = {"kimi-k2"},
       .patterns = {any_of(
           {R"(\p{Han}+)", cased_words(kContractions, R"(&&[^\p{Han}])"), kThreeDigits, kSigns, kSpacing})}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .patterns = {std::string(kWordsBetweenMarks)}},
      {.names = {"seed-coder"},
       .patterns = {any_of({kContractions, kLetters, kOneDigit, R"( ?[^\s\p{L}\p{N}]+)", kSpacing})}},
      {.names = {"ufakzeka"}, .patterns = {any_of({kLetters, kOneDigit, kSigns, kSpacing})}},
      {.names = {"exaone-moe"},
       .patterns = {any_of({kContractions, R"([^\r\n\p{L}\p{N}]?(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+)", kOneDigit,
                            R"( ?[^\s\p{L}\p{N}]+[\r\n/]?)", kSpacing})}},
      {.names = {"k2-horizon"},
       .patterns = {any_of(
           {kContractions, R"([^\r\n\p{L}\p{N}]?[\p{L}\p{M}\u200c\u200d]+)", kThreeDigits, kSigns, kSpacing})}},
      {.names = {"jais-2"},
       .patterns = {any_of({kContractions, kLetters, kThreeDigits, kSigns, R"(\s*[\r\n]+)",
                            R"((?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s)"})}},
      {.names = {kRankedPiecesModel}, .patterns = {std::string(kLines)}, .adds_begin = true, .is_byte_level = false},
      {.names = {"sarvam-moe", "domyn-small"}, .patterns = {std::string(kLines)}, .is_byte_level = false},
  };
}

std::vector<Pretokenizer> pretokenizers_of_several_patterns() {
  const auto in_turn = [](std::initializer_list<std::string_view> patterns) {
    return std::vector<std::string>(patterns.begin(), patterns.end());
  };
  const std::string deepseek3 = any_of({kSignedLetters, kSymbols, kSpacing});
  const std::string words = cased_words(kContractions);
  return {
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"},
       .patterns = in_turn({kOneDigit, kByteLevelWords})},
      {.names = {"falcon"},
       .patterns = in_turn({kPunctuationRun, kByteLevelWords}),
       .later_patterns = in_turn({kDigitRun, "[0-9]{3}"})},
      {.names = {"deepseek-coder"},
       .patterns = in_turn({R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kWideScripts, kOneDigit})},
      {.names = {"deepseek-llm"},
       .patterns =
           in_turn({R"([\r\n])", kListedLetters, R"(\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+)",
                    R"(\s+$)", kWideScripts, kDigitRun})},
      {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"},
       .patterns = in_turn({kThreeDigits, kHanAndKana, deepseek3})},
      {.names = {"spark2_5"},
       .patterns = in_turn({kThreeDigits, kHanAndKana,
                            any_of({kSignedLetters, R"( ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+)"}), kOneDigit})},
      {.names = {"afmoe"},
       .patterns = in_turn({kDigitsFromTheRight,
                            R"([\u0e40-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u2f00-\u2fdf\u3040-\u30ff)"
                            R"(\u3400-\u4dbf\u4e00-\ufaff\uff65-\uff9f]+)",
                            deepseek3})},
      {.names = {"flint"}, .patterns = in_turn({kThreeDigits, kHanAndKana, any_of({words, kSymbols, kSpacing})})},
      {.names = {"youtu"},
       .patterns = in_turn({any_of({R"([\uac00-\ud7a3\u3131-\u318e]+|[！…“”‘’—：；，\u3001-\u303f\ufe30-\ufe4f]+)",
                                    R"([\u3105-\u312f]+)", kHanAndKana}),
                            any_of({words, kOneDigit, kSignsAndSlashes, kSpacing})}),
       .prefers_whole_words = true},
      {.names = {"tiny_aya", "cohere2moe"},
       .patterns = in_turn({R"(\d{1,3}(?=(?:\d{3})*\b))", any_of({words, kThreeDigits, kSignsAndSlashes, kSpacing})})},
      {.names = {"viking"}, .patterns = in_turn({kWordsBetweenMarks, kOneDigit})},
      {.names = {"superbpe"}, .patterns = in_turn({kDigitRun, R"((?=(?:\d{3})+(?!\d)))"})},
      {.names = {"laguna"},
       .patterns = in_turn({kLines, any_of({kContractions, kLetters, kOneDigit, kSigns, kSpacing})})},
      {.names = {"minicpm5"},
       .patterns = in_turn({kThreeDigits, any_of({kContractions, kLetters, kDigitRun, kSigns, kSpacing})}),
       .prefers_whole_words = true},
      {.names = {"chameleon"},
       .patterns = in_turn({"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]| {4}| {2})", kOneDigit,
                            kOnePunctuationMark, kByteLevelWords}),
       .adds_begin = true},
      {.names = {kDefaultPretokenizer},
       .patterns = in_turn({R"([\p{P}$+<=>^~|]+)", kByteLevelWords, kDigitRun, "[0-9]{3}"})},
  };
}

}  // namespace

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
  static const std::vector<Pretokenizer> kKnown = [] {
    std::vector<Pretokenizer> known = pretokenizers_of_one_pattern();
    std::ranges::copy(pretokenizers_of_several_patterns(), std::back_inserter(known));
    return known;
  }();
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
      {{"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"}, kRankedPiecesModel},
      {{"gpt2", "gptj"}, "gpt-2", "GPT2"},
      {{"gptneox", "gpt_neox"}, "olmo", "GPTNeoX"},
      {{"mpt"}, "mpt", "GPTNeoX"},
      {.models = {"phi3"}, .strips_after_role_markers = true},
      {{"qwen2", "qwen3", "qwen3moe", "qwen3_moe"}, "qwen2", "Qwen2"},
  };
  for (const TokenizerDefaults& defaults : kDefaults) {
    if (std::ranges::count(defaults.models, model) > 0) return defaults;
  }
  return {};
}

}  // namespace planish::io
