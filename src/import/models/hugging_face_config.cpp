#include "import/models/hugging_face_config.h"

#include <array>
#include <cmath>

#include "import/models/hyperparameters.h"
#include "import/models/importers.h"
#include "import/models/rows.h"
#include "import/models/words.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

/// What a family calls its settings. Of several names the first that a file has wins, and none means no such key.
struct Spelling {
  std::string_view width = "hidden_size";
  std::string_view hidden = "intermediate_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view context = "max_position_embeddings";
  std::string_view epsilon = "rms_norm_eps";
  std::string_view activation = "hidden_act";
};

// clang-format off
constexpr Spelling kLlamaSpelling;
constexpr Spelling kGemmaSpelling{.activation = "hidden_activation"};
constexpr Spelling kNeoxSpelling{.epsilon = "layer_norm_eps"};
constexpr Spelling kGptSpelling{"hidden_size n_embd", "n_inner", "num_hidden_layers n_layer", "num_attention_heads n_head",
                                "max_position_embeddings n_positions", "layer_norm_epsilon", "activation_function"};
constexpr Spelling kBloomSpelling{"n_embed hidden_size", "", "num_hidden_layers n_layer", "num_attention_heads n_head",
                                  "", "layer_norm_epsilon", ""};
constexpr Spelling kMptSpelling{"hidden_size d_model", "", "num_hidden_layers n_layers", "num_attention_heads n_heads",
                                "max_seq_len", "layer_norm_epsilon", ""};
constexpr Spelling kFalconSpelling{.width = "n_embed hidden_size", .hidden = "ffn_hidden_size",
                                   .epsilon = "layer_norm_epsilon", .activation = "activation"};
// clang-format on

/// A model type of transformers, and the values that its absent keys have there. A 0 follows from the other sizes.
struct Family {
  std::string_view model_type;
  std::string_view architecture;
  Spelling spelling;
  std::int64_t vocabulary, width, hidden, layers, heads, key_heads, head_length, context;
  double epsilon;
  bool is_tied;
};

// clang-format off
constexpr auto kFamilies = std::to_array<Family>({
    {"bloom",       "bloom",   kBloomSpelling,  250880,   64,     0,  2,  8,  0,   0,   2048, 1e-5, true},
    {"falcon",      "falcon",  kFalconSpelling,  65024, 4544,     0, 32, 71,  0,   0,   2048, 1e-5, true},
    {"gemma2",      "gemma2",  kGemmaSpelling,  256000, 2304,  9216, 26,  8,  4, 256,   8192, 1e-6, true},
    {"gemma3",      "gemma3",  kGemmaSpelling,  262208, 2304,  9216, 26,  8,  4, 256, 131072, 1e-6, true},
    {"gemma3_text", "gemma3",  kGemmaSpelling,  262208, 2304,  9216, 26,  8,  4, 256, 131072, 1e-6, true},
    {"gpt2",        "gpt2",    kGptSpelling,     50257,  768,     0, 12, 12,  0,   0,   1024, 1e-5, true},
    {"gpt_neox",    "gptneox", kNeoxSpelling,    50432, 6144, 24576, 44, 64,  0,   0,   2048, 1e-5, false},
    {"gptj",        "gptj",    kGptSpelling,     50400, 4096,     0, 28, 16,  0,   0,   2048, 1e-5, false},
    {"llama",       "llama",   kLlamaSpelling,   32000, 4096, 11008, 32, 32,  0,   0,   2048, 1e-6, false},
    {"mistral",     "llama",   kLlamaSpelling,   32000, 4096, 14336, 32, 32,  8,   0, 131072, 1e-6, false},
    {"mpt",         "mpt",     kMptSpelling,     50368, 2048,     0, 24, 16,  0,   0,   2048, 1e-5, true},
    {"phi3",        "phi3",    kLlamaSpelling,   32064, 3072,  8192, 32, 32,  0,   0,   4096, 1e-5, false},
    {"qwen2",       "qwen2",   kLlamaSpelling,  151936, 4096, 22016, 32, 32, 32,   0,  32768, 1e-6, false},
    {"qwen3",       "qwen3",   kLlamaSpelling,  151936, 4096, 22016, 32, 32, 32, 128,  32768, 1e-6, false},
});
// clang-format on

const Family* find_family(const Json& config) {
  const auto* const found = std::ranges::find_if(
      kFamilies, [&](const Family& family) { return config.value("model_type", Json()) == family.model_type; });
  return found == kFamilies.end() ? nullptr : found;
}

constexpr std::int64_t kUsualWindow = 4096;
constexpr std::string_view kAttentionLayers = " attn_q attn_k attn_v attn_qkv attn_output";
constexpr std::string_view kFeedForwardLayers = " ffn_gate ffn_up ffn_down";

class Translation {
 public:
  /// `config` is `top` itself, or its text_config.
  Translation(ConfigKeys& top, ConfigKeys& config, const Family& family, io::TensorFile& model)
      : top_(top),
        config_(config),
        family_(family),
        kind_(find_architecture(family.architecture, model.name)),
        out_(model, kind_.name) {}

  ExpectedTensors run() {
    for (ConfigKeys* keys : {&top_, &config_}) {
      // MLX calls it the second.
      for (const char* key : {"quantization_config", "quantization"}) {
        if (!keys->value(key).is_null()) keys->refuse(key, "weights that are not quantised, or a GGUF file");
      }
      keys->require("is_causal", true, "attention in both directions");
    }
    expected_.is_tied = deciding_flag(top_, "tie_word_embeddings", family_.is_tied);
    if (is("gemma3") && &top_ == &config_) deciding_.emplace_back("no text_config");
    translate_sizes();
    translate_activation();
    const std::string epsilon = spelt(family_.spelling.epsilon);
    out_.real(kind_.centres ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
              config_.value(epsilon) == 0 ? 0 : config_.positive(epsilon, family_.epsilon));
    if (kind_.pairing != Pairing::none) import_rope(config_, head_length_, context_, out_);
    if (is("mistral phi3")) translate_one_window();
    if (is("qwen2 qwen3")) translate_qwen_windows();
    if (kind_.is_gemma) translate_gemma();
    if (is("gpt2")) translate_gpt2();
    if (is("gpt_neox")) out_.flag("use_parallel_residual", config_.flag("use_parallel_residual", true));
    if (is("bloom")) check_bloom();
    if (is("mpt")) translate_mpt();
    if (is("falcon")) translate_falcon();
    expect_biases();
    top_.refuse_unread(harmless_config_keys());
    config_.refuse_unread(harmless_config_keys());
    expected_.deciding_keys = join(deciding_);
    return expected_;
  }

 private:
  bool is(std::string_view model_types) const { return lists(model_types, family_.model_type); }

  /// The name that the file uses, or else the family's usual one, which is the last.
  std::string spelt(std::string_view names) {
    const std::vector<std::string> each = split(names, ' ');
    const auto found = std::ranges::find_if(each, [&](const auto& name) { return !config_.value(name).is_null(); });
    return found == each.end() ? each.back() : *found;
  }

  /// A count or a flag on which the set of tensors or their shapes depend.
  std::int64_t deciding_count(std::string_view names, std::int64_t otherwise) {
    if (names.empty()) return otherwise;
    const std::string key = spelt(names);
    const std::int64_t count = config_.count(key, otherwise);
    deciding_.push_back(fmt::format("{} {}{}", key, count, config_.has(key) ? "" : " by default"));
    return count;
  }
  bool deciding_flag(ConfigKeys& keys, const std::string& key, bool if_absent) {
    const bool flag = keys.flag(key, if_absent);
    deciding_.push_back(fmt::format("{} {}{}", key, flag, keys.has(key) ? "" : " by default"));
    return flag;
  }

  /// MosaicML's checkpoints name their own code, which follows keys that the class in transformers ignores.
  bool is_mosaic_mpt() { return is("mpt") && config_.value("auto_map").contains("AutoModelForCausalLM"); }

  std::int64_t count_key_heads(std::int64_t heads) {
    std::string key = "num_key_value_heads";
    std::int64_t usual = config_.has(key) || family_.key_heads == 0 ? heads : family_.key_heads;
    if (is("falcon")) {
      is_new_falcon_ = deciding_flag(config_, "new_decoder_architecture", false);
      if (!is_new_falcon_ && deciding_flag(config_, "multi_query", true)) return 1;
      key = "num_kv_heads";
      usual = heads;
    } else if (kind_.centres) {
      return heads;
    }
    const std::int64_t key_heads = deciding_count(key, usual);
    if (heads % key_heads != 0)
      config_.refuse(key, fmt::format("a divisor of {}, which is {}", spelt(family_.spelling.heads), heads));
    return key_heads;
  }

  void translate_sizes() {
    const Spelling& names = family_.spelling;
    const std::int64_t width = deciding_count(names.width, family_.width);
    const std::int64_t heads = deciding_count(names.heads, family_.heads);
    head_length_ = family_.head_length > 0 ? family_.head_length : width / heads;
    const bool names_length = !kind_.centres && (family_.head_length > 0 || !config_.value("head_dim").is_null());
    if (!names_length && width % heads != 0)
      config_.refuse(spelt(names.heads), fmt::format("a divisor of {}, which is {}", spelt(names.width), width));
    if (!kind_.centres) head_length_ = deciding_count("head_dim", head_length_);
    if (head_length_ > kLongestHead)
      config_.refuse(names_length ? "head_dim" : spelt(names.width), fmt::format("heads of at most {}", kLongestHead));
    layers_ = deciding_count(names.layers, family_.layers);
    if (layers_ > kMostLayers) config_.refuse(spelt(names.layers), fmt::format("at most {}", kMostLayers));
    if (kind_.learns_positions) {
      context_ = deciding_count(names.context, family_.context);
    } else if (is("bloom")) {
      // ALiBi sets no limit, so the length that the model was trained on can only raise ours.
      context_ = std::max(config_.count("seq_length", 1), family_.context);
    } else {
      context_ = config_.count(spelt(names.context), family_.context);
    }
    const std::int64_t ratio = is_mosaic_mpt() ? deciding_count("expansion_ratio", 4) : 4;
    out_.count("context_length", context_);
    out_.count("embedding_length", width);
    out_.count("block_count", layers_);
    out_.count("feed_forward_length",
               deciding_count(names.hidden, family_.hidden > 0 ? family_.hidden : ratio * width));
    out_.count("attention.head_count", heads);
    out_.count("attention.head_count_kv", count_key_heads(heads));
    out_.count("attention.key_length", head_length_);
    out_.count("attention.value_length", head_length_);
    out_.count("vocab_size", deciding_count("vocab_size", family_.vocabulary));
  }

  void translate_activation() {
    static const std::map<std::string, std::string> kNames{
        {"silu", "silu"},           {"swish", "silu"},
        {"relu", "relu"},           {"gelu", "gelu"},
        {"gelu_python", "gelu"},    {"gelu_new", "gelu_tanh"},
        {"gelu_fast", "gelu_tanh"}, {"gelu_pytorch_tanh", "gelu_tanh"}};
    const std::string key(family_.spelling.activation);
    if (key.empty() || config_.value(key).is_null()) return;
    const auto known = kNames.find(config_.text(key, ""));
    if (known == kNames.end())
      config_.refuse(key, "one of " + join(kNames, ", ", [](const auto& entry) { return entry.first; }));
    if (known->second != kind_.activation) out_.set("planish.activation", {known->second});
  }

  /// 0 if the key is null.
  std::int64_t read_window(std::int64_t if_absent) {
    if (!config_.has("sliding_window")) return if_absent;
    return config_.value("sliding_window").is_null() ? 0 : config_.count("sliding_window");
  }

  /// `slides` says which layers have the window if layer_types does not.
  void translate_windows(std::int64_t window, bool reads_types, const std::function<bool(std::int64_t)>& slides) {
    const Json types = reads_types ? config_.value("layer_types") : Json();
    const auto is_known = [](const Json& type) { return type == "sliding_attention" || type == "full_attention"; };
    if (!types.is_null() &&
        (!types.is_array() || std::ssize(types) != layers_ || !std::ranges::all_of(types, is_known))) {
      config_.refuse(
          "layer_types",
          fmt::format("sliding_attention or full_attention for each layer, and num_hidden_layers is {}", layers_));
    }
    std::vector<char> flags(layers_);
    for (std::int64_t layer = 0; layer < layers_; ++layer)
      flags[layer] = (types.is_null() ? slides(layer) : types[layer] == "sliding_attention") ? 1 : 0;
    if (std::ranges::count(flags, 1) == 0 && !is("gemma2")) {
      // llama.cpp's converter marks a Phi-3 without a window so.
      if (is("phi3")) out_.count("attention.sliding_window", 0);
      return;
    }
    if (window == 0) config_.refuse("sliding_window", "a length, as some layer_types are sliding_attention");
    out_.count("attention.sliding_window", window);
    const auto has_period = [&](std::int64_t period) {
      return std::ranges::all_of(row_range(0, layers_), [&](std::int64_t layer) {
        return (flags[layer] != 0) == slides_in_period(layer, period);
      });
    };
    if (has_period(kind_.window_period)) return;
    // Only recent versions of llama.cpp read a flag for each layer.
    if (const std::int64_t period = std::ranges::find(flags, 0) - flags.begin() + 1; has_period(period)) {
      out_.count("attention.sliding_window_pattern", period);
    } else {
      out_.set("attention.sliding_window_pattern", {Tensor::of(DType::boolean, {layers_}, flags)});
    }
  }

  /// transformers takes a Mistral with layer_types for a Ministral, which follows them.
  void translate_one_window() {
    const std::int64_t window = read_window(is("mistral") ? kUsualWindow : 0);
    translate_windows(window, is("mistral"), [&](std::int64_t) { return window > 0; });
  }

  void translate_qwen_windows() {
    constexpr std::int64_t kUsualFullLayers = 28;
    if (!config_.flag("use_sliding_window", false)) {
      const Json& types = config_.value("layer_types");
      if (std::ranges::count(types, Json("sliding_attention")) > 0)
        config_.refuse("use_sliding_window", "true, as some layer_types are sliding_attention");
      translate_windows(0, true, [](std::int64_t) { return false; });
      return;
    }
    const std::int64_t window = read_window(kUsualWindow);
    translate_windows(window, true, [&](std::int64_t layer) {
      const std::string key = "max_window_layers";
      return window > 0 && (config_.value(key) == 0 || layer >= config_.count(key, kUsualFullLayers));
    });
  }

  void translate_gemma() {
    config_.require("use_bidirectional_attention", false, "attention in both directions");
    out_.real("attention.scale", 1 / std::sqrt(config_.positive("query_pre_attn_scalar", 256)));
    translate_windows(read_window(kUsualWindow), true, [&](std::int64_t layer) {
      const std::int64_t usual = kind_.window_period;
      return slides_in_period(layer, is("gemma2") ? usual : config_.count("sliding_window_pattern", usual));
    });
    // Gemma 3 caps no scores, and the class that also sees pictures caps no logits.
    if (is("gemma2"))
      out_.real("attn_logit_softcapping", config_.positive_or_off("attn_logit_softcapping", kGemma2ScoreLimit));
    if (is("gemma3")) return;
    const double limit = config_.positive_or_off("final_logit_softcapping", is("gemma2") ? kGemma2LogitLimit : 0);
    if (limit > 0 || is("gemma2")) out_.real("final_logit_softcapping", limit);
  }

  void translate_gpt2() {
    config_.require("scale_attn_by_inverse_layer_idx", false, "a scale for each layer");
    if (!config_.flag("scale_attn_weights", true)) out_.real("attention.scale", 1);
  }

  void check_bloom() {
    config_.require("apply_residual_connection_post_layernorm", false, "residuals that start after the norm");
    // transformers then leaves out two biases of each layer.
    if (config_.flag("slow_but_exact", false) && config_.count("pretraining_tp", 1) > 1)
      config_.refuse("slow_but_exact", "false, or a pretraining_tp of 1");
  }

  void translate_mpt() {
    ConfigKeys attention = config_.nested("attn_config");
    double bias = kUsualAlibiBias;
    if (is_mosaic_mpt()) {
      bias = attention.positive("alibi_bias_max", bias);
      attention.require("alibi", true, "an MPT with other positions");
      attention.require("rope", false, "an MPT with other positions");
      attention.require("sliding_window_size", -1, "an MPT with a window");
      config_.require("logit_scale", 1, "an MPT that scales its logits");
      if (!config_.text("norm_type", "layernorm").ends_with("layernorm")) config_.refuse("norm_type", "a layernorm");
      ConfigKeys feed_forward = config_.nested("ffn_config");
      feed_forward.require("ffn_type", "mptmlp", "an MPT with another feed-forward network");
      feed_forward.refuse_unread("fc_type");
    }
    out_.real("attention.max_alibi_bias", bias);
    if (const double limit = attention.positive_or_off("clip_qkv"); limit > 0) out_.real("attention.clamp_kqv", limit);
    if (const double scale = attention.positive("softmax_scale", 0); scale > 0) out_.real("attention.scale", scale);
    // Other kinds of attention, and norms of queries and keys, show in the tensors.
    attention.refuse_unread(
        fmt::format("alibi_bias_max attn_type attn_impl attn_uses_sequence_id prefix_lm qk_ln qk_gn kv_n_heads "
                    "fused_qkv rope rope_* {}",
                    harmless_config_keys()));
  }

  void translate_falcon() {
    config_.require("alibi", false, "a Falcon with ALiBi");
    config_.require("parallel_attn", true, "a Falcon whose branches follow each other");
    const std::int64_t most = is_new_falcon_ ? 2 : 1;
    const std::int64_t norms = deciding_count("num_ln_in_parallel_attn", most);
    if (norms > most) config_.refuse("num_ln_in_parallel_attn", "1, or 2 with new_decoder_architecture");
    expected_.has_two_norms = norms == 2;
  }

  void expect_biases() {
    std::string& biased = expected_.biased;
    const auto allow_if = [&](const std::string& key, bool usual, std::string_view layers) {
      if (deciding_flag(config_, key, usual)) biased += layers;
    };
    const std::string all = fmt::format("{}{}", kAttentionLayers, kFeedForwardLayers);
    biased = kind_.needed_biases;
    if (is("qwen2")) biased += " attn_q attn_k attn_v";
    if (is("llama qwen3 gemma* gpt_neox")) allow_if("attention_bias", is("gpt_neox"), kAttentionLayers);
    if (is("llama")) allow_if("mlp_bias", false, kFeedForwardLayers);
    if (is("falcon")) allow_if("bias", false, all);
    if (is_mosaic_mpt() && !deciding_flag(config_, "no_bias", false)) biased += all + " *_norm";
  }

  ConfigKeys& top_;
  ConfigKeys& config_;
  const Family& family_;
  const Architecture& kind_;
  KeyWriter out_;
  ExpectedTensors expected_;
  std::vector<std::string> deciding_;
  std::int64_t layers_ = 0;
  std::int64_t head_length_ = 0;
  std::int64_t context_ = 0;
  bool is_new_falcon_ = false;
};

}  // namespace

bool describes_known_model(const std::string& config) {
  try {
    return find_family(read_json(config)) != nullptr;
  } catch (const UserError&) {
    return false;  // Whoever needs the file will say what is wrong with it.
  }
}

std::string known_model_types() { return join(kFamilies, ", ", &Family::model_type); }

ExpectedTensors import_config(const Json& config, io::TensorFile& model) {
  ConfigKeys top(config, model.name);
  const Family* family = find_family(config);
  if (!family) {
    throw UserError("{}: unknown architecture '{}' as the model_type of config.json; the known language models are {}",
                    model.name, top.text("model_type", ""), known_model_types());
  }
  set_key(model.metadata, "general.architecture", {std::string(family->architecture)});
  ConfigKeys text = family->model_type == "gemma3" ? top.nested("text_config") : ConfigKeys(Json::object(), model.name);
  return Translation(top, text.empty() ? top : text, *family, model).run();
}

}  // namespace planish::importer::models
