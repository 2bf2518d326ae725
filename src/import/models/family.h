// What a file of families/ says about a model family. docs/contributing.md shows how to add one.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "io/tensors/lazy_tensor.h"
#include "io/tensors/settings.h"
#include "ir/graph/graph.h"

namespace planish::importer::models {

class ConfigReader;
class Decoder;
class KeyWriter;
struct Hyperparameters;

/// What config.json calls the settings that all families have. Of several names the first that a file has wins, and
/// no name means that the family has no such key.
struct ConfigSpelling {
  std::string_view width = "hidden_size";
  std::string_view hidden = "intermediate_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view kv_heads = "num_key_value_heads";
  std::string_view head_length = "head_dim";
  std::string_view context = "max_position_embeddings";
  std::string_view epsilon = "rms_norm_eps";
  std::string_view activation = "hidden_act";
};

/// The spelling of transformers' oldest decoders.
inline constexpr ConfigSpelling kOldSpelling{.width = "hidden_size n_embd",
                                             .hidden = "n_inner",
                                             .layers = "num_hidden_layers n_layer",
                                             .heads = "num_attention_heads n_head",
                                             .kv_heads = "",
                                             .head_length = "",
                                             .context = "max_position_embeddings n_positions",
                                             .epsilon = "layer_norm_epsilon",
                                             .activation = "activation_function"};

/// The values that transformers gives those settings if they are absent.
struct ConfigDefaults {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;  ///< 0 is four times the width.
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;     ///< 0 is one for each query head.
  std::int64_t head_length = 0;  ///< 0 is the width over the heads.
  std::int64_t context = 2048;
  double epsilon = 1e-5;
  bool is_tied = false;
};

/// A model_type of config.json.
struct ModelType {
  std::string_view name;
  ConfigDefaults defaults;
  /// Translates the keys that `ConfigSpelling` does not cover into GGUF's.
  void (*read)(ConfigReader& config);
  bool has_text_config = false;  ///< The text model's keys are under text_config, beside those of a vision tower.
  /// If that can be any text model: the model_type of text_config that this entry is for. The first entry of a name
  /// also serves a text_config without one.
  std::string_view text_type = {};
};

/// How a checkpoint that is not GGUF names and lays out its tensors.
struct CheckpointFormat {
  /// Pairs of GGUF's name, an equals sign and the checkpoint's. Of two for one tensor, the usual one is first.
  /// Both lack ".weight" and ".bias". A `*` in both stands for the number of an expert.
  std::string names;
  /// Pairs of whole names, for the tensors whose names do not end alike: "ssm_dt.bias=linear_attn.dt_bias".
  std::string_view whole_names = {};
  std::string_view root = {};          ///< A prefix of its names, beyond "model", "transformer" and "language_model".
  std::string_view skipped = {};       ///< Words, one of which is in the name of each tensor that text does not need.
  bool is_transposed = false;          ///< The matrices of its blocks are [inputs, outputs].
  bool has_transposed_stacks = false;  ///< Its stacks of floats are [experts, inputs, outputs].
  bool has_tensorflow_names = false;
  /// Undoes what another library changed in transformers' tensors, which have GGUF's names already.
  void (*restore)(std::vector<io::LazyTensor>& tensors) = nullptr;
  /// Gives a tensor GGUF's layout. The tensor has GGUF's name already, and `keys` are the architecture's. One whose
  /// shape does not fit must stay as it is, for the graph to refuse by name.
  io::LazyTensor (*to_gguf)(const io::LazyTensor& tensor, const io::Settings& keys) = nullptr;
  /// After `to_gguf`, cuts a tensor that is several in GGUF into those. Any other is its own only part.
  std::vector<io::LazyTensor> (*split)(const io::LazyTensor& tensor, const io::Settings& keys) = nullptr;
};

/// The names that most of transformers' decoders give their tensors.
inline constexpr const char* kUsualTensorNames =
    "token_embd=embed_tokens output_norm=norm output=lm_head attn_norm=input_layernorm attn_q=self_attn.q_proj "
    "attn_k=self_attn.k_proj attn_v=self_attn.v_proj attn_q_norm=self_attn.q_norm attn_k_norm=self_attn.k_norm "
    "attn_output=self_attn.o_proj ffn_norm=post_attention_layernorm ffn_gate=mlp.gate_proj ffn_up=mlp.up_proj "
    "ffn_down=mlp.down_proj";

/// The names of the experts' matrices under `module`, such as "mlp", in each way that checkpoints hold them: one by one
/// under the three given names, stacked as in transformers 5, and stacked as in MLX. They need `split_gates`.
std::string expert_names(std::string_view module, std::string_view gate = "gate_proj", std::string_view up = "up_proj",
                         std::string_view down = "down_proj");

inline constexpr std::string_view kRmsNormEpsilon = "attention.layer_norm_rms_epsilon";
inline constexpr std::string_view kLayerNormEpsilon = "attention.layer_norm_epsilon";

/// One architecture of GGUF, and the other sources that become it. Lists of names have spaces between them.
struct Family {
  std::string_view architecture;
  std::vector<ModelType> model_types;
  ConfigSpelling spelling = {};
  /// The keys that only this family's code reads. Other families ignore them, as in transformers and llama.cpp.
  std::string_view config_keys = {};
  std::string_view gguf_keys = {};
  std::string_view epsilon_key = kRmsNormEpsilon;
  std::string_view activation = "silu";  ///< silu, relu, gelu or gelu_tanh, unless a file says otherwise.
  std::string_view biases = {};          ///< The layers that must have a bias.
  CheckpointFormat folder;
  /// For files older than GGUF, whose headers io/known_models.cpp describes.
  CheckpointFormat legacy = {};
  /// Sets the keys that such a header omits, where the family's value is not the usual one.
  void (*complete_legacy)(const KeyWriter& out) = nullptr;
  bool legacy_has_sentencepiece = false;
  /// Reads the GGUF keys that not all families have into `model`.
  void (*read_keys)(Hyperparameters& model);
  /// The graph, from the embeddings to the logits.
  graph::Value (*forward)(Decoder& model);
};

/// In the order of their files' names.
std::span<const Family> families();
/// Throws FormatError, naming `source`.
const Family& find_family(std::string_view architecture, const std::string& source);

/// True if `word` is among `words`, which have spaces between them. In `words`, a `*` at the start or the end of a word
/// stands for any text.
bool lists(std::string_view words, std::string_view word);
/// Throws FormatError, naming `source`, unless the list of `unknown` keys is empty.
void refuse_unknown_keys(const std::vector<std::string>& unknown, const std::string& source);

}  // namespace planish::importer::models
