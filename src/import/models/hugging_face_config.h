// From config.json to GGUF's keys, as transformers 5 reads the file.
#pragma once

#include <functional>
#include <map>

#include "import/models/config_keys.h"
#include "import/models/hyperparameters.h"

namespace planish::importer::models {

/// What a configuration says of the checkpoint's tensors, beyond their shapes. Names are GGUF's, with spaces between.
struct ExpectedTensors {
  bool is_tied = false;
  std::string biased;  ///< The layers that may have a bias: "attn_q attn_k".
  /// Layers that a GGUF file of the family is free to have or to lack, but that the configuration decides on.
  std::string present;
  std::string absent;
  /// The same for the tensors of single layers, by their whole names: true for one that must be there.
  std::map<std::string, bool> in_layers;
  std::vector<std::string> deciding_keys;  ///< For messages: "hidden_size 64", "attention_bias false".
};

/// Sets the architecture and its keys, and adds the tensors that GGUF keeps RoPE's factors in. Throws FormatError for a
/// key that is unknown, or that asks for what cannot be run.
ExpectedTensors import_config(const nlohmann::json& config, io::TensorFile& model);

/// Where config.json has a family's RoPE, if that differs from the usual.
struct RopeSpelling {
  std::string base_key = "rope_theta";
  double base = kUsualRopeBase;
  /// The key at the top of the file for the share of a head that is rotated. Empty if the family rotates whole heads.
  std::string share_key = {};
  double share = 1;
  std::int64_t head_length = 0;          ///< If positive, the share is of this length, and not of the head's.
  std::int64_t original_context = 0;     ///< If positive, the default of a key that is always at the top of the file.
  std::string_view longrope_names = {};  ///< If given, the family has no other scaling, and calls LongRoPE by these.
  std::string own_keys = {};             ///< The keys among RoPE's settings that the family reads itself.
  /// If the settings differ between types of layer: those of full attention.
  std::optional<ConfigKeys> full_attention = {};
};

/// What config.json calls the settings of a mixture of experts, as in `ConfigSpelling`, and their defaults.
struct ExpertSpelling {
  std::string_view count_key = "num_experts";
  std::int64_t count = 0;
  std::string_view used_key = "num_experts_per_tok";
  std::int64_t used = 0;
  std::string_view hidden_key = {};  ///< Empty if an expert is as long as the family's MLP.
  std::int64_t hidden = 0;
};

inline constexpr std::string_view kAttentionLayers = "attn_q attn_k attn_v attn_qkv attn_output";
inline constexpr std::string_view kMlpLayers = "ffn_gate ffn_up ffn_down";

/// Translates one config.json. The constructor covers `ConfigSpelling`, and a `ModelType`'s `read` goes on from there.
class ConfigReader {
 public:
  /// `text` is `top` itself, or its text_config.
  ConfigReader(ConfigKeys& top, ConfigKeys& text, const Family& family, const ModelType& type, io::TensorFile& model);

  /// Read a setting on which the set of tensors or their shapes depend, and record it for messages about tensors.
  /// `names` is a spelling, as in `ConfigSpelling`.
  std::int64_t deciding_count(std::string_view names, std::int64_t otherwise, std::int64_t least = 1);
  bool deciding_flag(const std::string& key, bool if_absent) { return deciding_flag(keys, key, if_absent); }

  void read_kv_heads(std::string_view key, std::int64_t otherwise);
  void allow_biases(std::string_view names) { expected.biased.append(" ").append(names); }
  void read_experts(const ExpertSpelling& spelling);
  void read_rope(const RopeSpelling& spelling = {});
  /// rope_scaling, or else rope_parameters: the first replaces the second whole, as it does in transformers.
  ConfigKeys rope_settings();
  /// For a family whose rope_parameters has an object for each type of layer. rope_scaling adds to that of full
  /// attention. `base` and `window_base` are the defaults of the two.
  void read_rope_by_layer_type(double base, double window_base);
  /// The key sliding_window, which is 0 if it is null.
  std::int64_t read_window(std::int64_t if_absent);
  /// A flag for each layer that layer_types calls `type`, or without that key for each that `otherwise` accepts. The
  /// others must be of full attention.
  std::vector<char> find_layers(const std::string& type, const std::function<bool(std::int64_t)>& otherwise);
  /// Gives `window` to the layers that layer_types names, or without that key to those that `slides` accepts.
  void read_layer_types(std::int64_t window, const std::function<bool(std::int64_t)>& slides,
                        const WindowDefaults& defaults = {});

  ConfigKeys& keys;
  KeyWriter out;
  ExpectedTensors expected;
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_length = 0;
  std::int64_t layers = 0;
  std::int64_t context = 0;

 private:
  std::string spelt(std::string_view names);
  bool deciding_flag(ConfigKeys& holder, const std::string& key, bool if_absent);
  void read_sizes(const ConfigDefaults& defaults);
  void read_activation();

  const Family& family_;
};

/// For the top of config.json and for text_config: the keys that change no logit in a family that does not read them.
std::string harmless_config_keys();
/// The same for an object of RoPE's settings: the keys of other scalings, and those that transformers never reads.
inline constexpr std::string_view kHarmlessRopeKeys =
    "rope_type type rope_theta partial_rotary_factor factor original_max_position_embeddings attention_factor "
    "beta_fast beta_slow mscale mscale_all_dim truncate short_factor long_factor low_freq_factor high_freq_factor "
    "attn_factor extrapolation_factor finetuned short_mscale long_mscale mrope_section mrope_interleaved";

}  // namespace planish::importer::models
