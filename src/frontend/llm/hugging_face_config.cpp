// From config.json to GGUF's keys.
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "base/text.h"
#include "frontend/llm/hyperparameters.h"
#include "frontend/llm/importers.h"

namespace planish::frontend::llm {
namespace {

using formats::MetadataValue;
using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

const std::map<std::string, std::string>& model_types() {
  static const std::map<std::string, std::string> kTypes{
      {"llama", "llama"},      {"mistral", "llama"},      {"qwen2", "qwen2"}, {"qwen3", "qwen3"},  {"gemma2", "gemma2"},
      {"gemma3", "gemma3"},    {"gemma3_text", "gemma3"}, {"phi3", "phi3"},   {"gpt2", "gpt2"},    {"gptj", "gptj"},
      {"gpt_neox", "gptneox"}, {"bloom", "bloom"},        {"mpt", "mpt"},     {"falcon", "falcon"}};
  return kTypes;
}

/// The first of `keys` that `object` has, or null. Null values count as absent.
const Json& first_of(const Json& object, Keys keys) {
  static const Json kNull;
  for (const char* key : keys) {
    if (object.contains(key) && !object[key].is_null()) return object[key];
  }
  return kNull;
}

template <class T>
T value_of(const Json& object, Keys keys, T otherwise) {
  const Json& value = first_of(object, keys);
  if (value.is_null()) return otherwise;
  if constexpr (std::is_same_v<T, std::int64_t>) return whole_number(value);
  return value.get<T>();
}

class Translation {
 public:
  Translation(const Json& config, const Architecture& architecture, formats::TensorFile& model)
      : config_(config), kind_(architecture), model_(model) {}

  void run() {
    if (config_.contains("quantization_config")) refuse("quantization_config", "weights that are not quantised");
    translate_sizes();
    translate_attention();
    translate_activation();
    const double usual_epsilon = kind_.centres || kind_.name == "phi3" ? 1e-5 : 1e-6;
    set_real(kind_.centres ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
             value_of(config_, {"rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps"}, usual_epsilon));
    if (kind_.pairing != Pairing::none) translate_rope();
    // These ask for computations that GGUF has no words for.
    for (const char* key : {"alibi", "apply_residual_connection_post_layernorm", "scale_attn_by_inverse_layer_idx",
                            "use_bidirectional_attention", "logit_scale"}) {
      if (const Json& value = first_of(config_, {key}); !value.is_null() && value != false) refuse(key, "false");
    }
    if (!value_of(config_, {"parallel_attn"}, true) && !is_new_falcon()) refuse("parallel_attn", "true");
    if (kind_.name == "gptneox")
      set("use_parallel_residual",
          MetadataValue::number(DType::boolean, value_of(config_, {"use_parallel_residual"}, true) ? '\1' : '\0'));
  }

 private:
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const {
    throw UserError("{}: config.json: {} is missing, or has a value that cannot be run; expected {}", model_.name, key,
                    expected);
  }

  void set(std::string_view key, MetadataValue value) {
    set_key(model_.metadata, fmt::format("{}.{}", kind_.name, key), std::move(value));
  }
  void set_real(std::string_view key, double value) {
    set(key, MetadataValue::number(DType::f32, static_cast<float>(value)));
  }
  void set_count(std::string_view key, std::int64_t value) {
    set(key, MetadataValue::number(DType::u32, static_cast<std::uint32_t>(value)));
  }

  std::int64_t count(Keys keys, std::int64_t otherwise = 0) const {
    const Json& value = first_of(config_, keys);
    const double number =
        value.is_number() ? value.get<double>() : static_cast<double>(value.is_null() ? otherwise : 0);
    if (number < 1 || number > INT32_MAX) refuse(*keys.begin(), "a positive whole number");
    return static_cast<std::int64_t>(number);
  }

  bool is_gemma3() const { return kind_.name == "gemma3"; }
  bool is_new_falcon() const { return value_of(config_, {"new_decoder_architecture"}, false); }

  /// The nested configuration of a Gemma 3 that also sees pictures leaves out whatever has its usual value.
  void translate_sizes() {
    const std::int64_t width = count({"hidden_size", "n_embd", "n_embed", "d_model"});
    const std::int64_t heads = count({"num_attention_heads", "n_head", "n_heads"}, kind_.is_gemma ? 8 : 0);
    std::int64_t key_heads = count({"num_key_value_heads"}, kind_.is_gemma ? 4 : heads);
    if (kind_.name == "falcon") key_heads = value_of(config_, {"multi_query"}, true) ? 1 : heads;
    if (is_new_falcon()) key_heads = count({"num_kv_heads"}, heads);
    layers_ = count({"num_hidden_layers", "n_layer", "n_layers"});
    head_length_ = count({"head_dim"}, kind_.is_gemma ? 256 : width / heads);
    context_ =
        count({"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"}, is_gemma3() ? 131072 : 2048);
    set_count("context_length", context_);
    set_count("embedding_length", width);
    set_count("block_count", layers_);
    set_count("feed_forward_length",
              count({"intermediate_size", "n_inner", "ffn_hidden_size"}, count({"expansion_ratio"}, 4) * width));
    set_count("attention.head_count", heads);
    set_count("attention.head_count_kv", key_heads);
    set_count("attention.key_length", head_length_);
    set_count("attention.value_length", head_length_);
    if (config_.contains("vocab_size")) set_count("vocab_size", count({"vocab_size"}));
  }

  void translate_attention() {
    if (kind_.is_gemma) set_real("attention.scale", 1 / std::sqrt(value_of(config_, {"query_pre_attn_scalar"}, 256.0)));
    if (!value_of(config_, {"scale_attn_weights"}, true)) set_real("attention.scale", 1);
    for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
      // Gemma 3 keeps the first in its configuration, but does not use it.
      if (first_of(config_, {key}).is_number() && (!is_gemma3() || key[0] != 'a')) set_real(key, config_[key]);
    }
    if (kind_.name == "mpt") {
      const Json& attention = first_of(config_, {"attn_config"});
      if (!value_of(attention, {"alibi"}, true)) refuse("attn_config.alibi", "true");
      set_real("attention.max_alibi_bias", value_of(attention, {"alibi_bias_max"}, kind_.alibi_bias));
      if (const Json& limit = first_of(attention, {"clip_qkv"}); !limit.is_null())
        set_real("attention.clamp_kqv", limit);
      if (const Json& scale = first_of(attention, {"softmax_scale"}); !scale.is_null())
        set_real("attention.scale", scale);
    }
    const bool is_qwen = kind_.name.starts_with("qwen");
    if (first_of(config_, {"sliding_window"}).is_null() || !value_of(config_, {"use_sliding_window"}, !is_qwen)) {
      if (kind_.name == "phi3") set_count("attention.sliding_window", 0);
      return;
    }
    set_count("attention.sliding_window", count({"sliding_window"}));
    translate_sliding_layers(is_qwen ? value_of<std::int64_t>(config_, {"max_window_layers"}, 28) : 0);
  }

  void translate_sliding_layers(std::int64_t first_sliding) {
    const Json& types = first_of(config_, {"layer_types"});
    const auto period = value_of(config_, {"sliding_window_pattern"}, kind_.window_period);
    const auto slides_every = [](std::int64_t layer, std::int64_t every) {
      return every <= 0 || (layer + 1) % every != 0;
    };
    constexpr std::int64_t kMostLayers = 1 << 16;
    if (layers_ > kMostLayers) refuse("num_hidden_layers", fmt::format("at most {}", kMostLayers));
    std::vector<char> slides(layers_);
    bool is_usual = true;
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      const bool does = types.is_null() ? layer >= first_sliding && slides_every(layer, period)
                                        : types.at(layer) == "sliding_attention";
      slides[layer] = does ? 1 : 0;
      is_usual &= does == slides_every(layer, kind_.window_period);
    }
    if (is_usual) return;
    // For one layer, a flag would be read as a period.
    if (layers_ == 1) set_count("attention.sliding_window_pattern", slides[0] ? 0 : 1);
    if (layers_ > 1) set("attention.sliding_window_pattern", {Tensor::of(DType::boolean, {layers_}, slides)});
  }

  void translate_activation() {
    static const std::map<std::string, std::string> kNames{{"silu", "silu"},
                                                           {"swish", "silu"},
                                                           {"relu", "relu"},
                                                           {"gelu", "gelu"},
                                                           {"gelu_new", "gelu_tanh"},
                                                           {"gelu_fast", "gelu_tanh"},
                                                           {"gelu_pytorch_tanh", "gelu_tanh"}};
    const Json& given = kind_.is_gemma ? first_of(config_, {"hidden_activation"})
                                       : first_of(config_, {"hidden_act", "activation_function", "activation"});
    if (given.is_null()) return;
    const auto known = kNames.find(given);
    if (known == kNames.end())
      refuse("the activation", join(kNames, ", ", [](const auto& entry) { return entry.first; }));
    if (known->second != kind_.activation) set("planish.activation", {known->second});
  }

  void add_factors(const std::string& name, const std::vector<float>& factors) {
    model_.add({name, Tensor::of(DType::f32, {std::ssize(factors)}, factors)});
  }

  /// Long waves are stretched, short ones are kept, and those between are blended.
  void add_llama3_factors(const Json& rope, std::int64_t turned, double base, double trained) {
    const double factor = rope.at("factor");
    const double low = rope.at("low_freq_factor");
    const double high = rope.at("high_freq_factor");
    std::vector<float> factors;
    for (std::int64_t i = 0; i < std::min<std::int64_t>(turned, 1 << 16); i += 2) {
      const double wavelength =
          2 * std::numbers::pi * std::pow(base, static_cast<double>(i) / static_cast<double>(turned));
      const double kept = std::clamp((trained / wavelength - low) / (high - low), 0.0, 1.0);
      factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
    }
    add_factors("rope_freqs.weight", factors);
  }

  void translate_yarn(const Json& rope, double factor) {
    if (!value_of(rope, {"truncate"}, true) || rope.contains("mscale")) refuse("YaRN's truncate or mscale", "neither");
    set_real("rope.scaling.yarn_beta_fast", value_of(rope, {"beta_fast"}, 32.0));
    set_real("rope.scaling.yarn_beta_slow", value_of(rope, {"beta_slow"}, 1.0));
    if (const Json& magnitude = first_of(rope, {"attention_factor"}); !magnitude.is_null())
      set_real("rope.scaling.attn_factor", magnitude.get<double>() / (1 + 0.1 * std::log(std::max(factor, 1.0))));
  }

  void translate_rope() {
    const Json& all = first_of(config_, {"rope_parameters", "rope_scaling"});
    const Json& rope = all.contains("full_attention") ? all["full_attention"] : all;
    const auto either = [&](Keys keys, double otherwise) {
      return value_of(rope, keys, value_of(config_, keys, otherwise));
    };
    const double base = either({"rope_theta", "rotary_emb_base"}, is_gemma3() ? 1e6 : 1e4);
    const double share =
        std::clamp(either({"partial_rotary_factor", "rotary_pct"}, kind_.name == "gptneox" ? 0.25 : 1), 0.0, 1.0);
    const std::int64_t turned =
        count({"rotary_dim"}, static_cast<std::int64_t>(static_cast<double>(head_length_) * share));
    set_real("rope.freq_base", base);
    set_count("rope.dimension_count", turned);
    if (is_gemma3()) {
      set_real("rope.freq_base_swa", value_of(first_of(all, {"sliding_attention"}), {"rope_theta"},
                                              value_of(config_, {"rope_local_base_freq"}, 1e4)));
    }
    const auto type = value_of<std::string>(rope, {"rope_type", "type"}, "default");
    const auto context = static_cast<double>(context_);
    const double trained = std::clamp<double>(either({"original_max_position_embeddings"}, context), 2, INT32_MAX);
    const double factor = value_of(rope, {"factor"}, context / trained);
    // Dynamic scaling starts only beyond the context.
    if (type == "default" || type == "dynamic") return;
    if (type == "llama3") {
      add_llama3_factors(rope, turned, base, trained);
      return;
    }
    if (type != "linear") set_count("rope.scaling.original_context_length", static_cast<std::int64_t>(trained));
    if (type == "longrope" || type == "su") {
      add_factors("rope_factors_long.weight", rope.at("long_factor"));
      add_factors("rope_factors_short.weight", rope.at("short_factor"));
      set_real(
          "rope.scaling.attn_factor",
          value_of(rope, {"attention_factor"}, std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(trained))));
      return;
    }
    if (type != "linear" && type != "yarn") refuse("rope_type", "default, linear, yarn, llama3 or longrope");
    set("rope.scaling.type", {type});
    set_real("rope.scaling.factor", factor);
    if (type == "yarn") translate_yarn(rope, factor);
  }

  const Json& config_;
  const Architecture& kind_;
  formats::TensorFile& model_;
  std::int64_t layers_ = 0;
  std::int64_t head_length_ = 0;
  std::int64_t context_ = 0;
};

bool is_known_model_type(const Json& config) {
  const Json& type = first_of(config, {"model_type"});
  return type.is_string() && model_types().contains(type);
}

}  // namespace

bool describes_known_model(const std::string& config) {
  try {
    return is_known_model_type(read_json(config));
  } catch (const UserError&) {
    return false;  // Whoever needs the file will say what is wrong with it.
  }
}

std::string known_model_types() {
  return join(model_types(), ", ", [](const auto& entry) { return entry.first; });
}

void import_config(const Json& config, formats::TensorFile& model) {
  if (!is_known_model_type(config)) {
    throw UserError("{}: unknown architecture '{}'; the known language models are {}", model.name,
                    value_of<std::string>(config, {"model_type"}, ""), known_model_types());
  }
  const std::string& name = model_types().at(config["model_type"]);
  set_key(model.metadata, "general.architecture", {name});
  Translation(config.contains("text_config") ? config["text_config"] : config, find_architecture(name, model.name),
              model)
      .run();
}

}  // namespace planish::frontend::llm
