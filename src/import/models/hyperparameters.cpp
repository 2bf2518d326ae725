#include "import/models/hyperparameters.h"

#include <cmath>
#include <utility>

namespace planish::importer::models {
namespace {

const Family& family_of(const io::TensorFile& file) {
  const io::Settings general(file.metadata, file.name, "general.");
  const Family& family = find_family(general.string("architecture"), file.name);
  if (general.string("type", "model") == "adapter")
    general.refuse("type", "a whole model; name the adapter's base as the model, and this file as the LoRA");
  return family;
}

std::int64_t count_tokens(const io::TensorFile& file, GgufKeys& keys) {
  const io::MetadataValue* tokens = find_key(file.metadata, "tokenizer.ggml.tokens");
  if (tokens && tokens->strings() && !tokens->strings()->empty()) return std::ssize(*tokens->strings());
  const io::LazyTensor* table = file.find("token_embd.weight");
  return keys.count("vocab_size", !table || table->shape().empty() ? 1 : std::max<std::int64_t>(table->shape()[0], 1));
}

/// llama.cpp follows these keys in every architecture.
void refuse_unbuilt_features(GgufKeys& keys) {
  for (const char* key : {"expert_count", "expert_used_count"}) keys.require(key, 0, "experts in this architecture");
  // One group of experts is as good as none.
  if (keys.count("expert_group_count", 0, 0) > 1)
    keys.refuse("expert_group_count", "at most 1, as routing to groups of experts cannot be run");
  keys.count("expert_group_used_count", 0, 0);
  if (!keys.flag("attention.causal", true))
    keys.refuse("attention.causal", "true, as attention in both directions cannot be run");
  keys.require("nextn_predict_layers", 0, "layers that predict further tokens in this architecture");
  keys.require("attention.rope_pattern", 1, "layers without RoPE in this architecture");
}

void read_heads(GgufKeys& keys, Hyperparameters& model) {
  model.heads = keys.count("attention.head_count");
  model.kv_heads = keys.layer_counts("attention.head_count_kv", model.layers + model.predicting_layers, model.heads, 0);
  if (std::ranges::any_of(model.kv_heads, [&](std::int64_t each) { return each > 0 && model.heads % each != 0; }))
    keys.refuse("attention.head_count_kv", fmt::format("a divisor of the {} heads", model.heads));
  if (model.width % model.heads != 0 && !keys.has("attention.key_length"))
    keys.refuse("attention.head_count", fmt::format("a divisor of the embedding length, {}", model.width));
  const auto read_length = [&](const std::string& key, std::int64_t usual) {
    const std::int64_t length = keys.count(key, usual);
    if (length > kLongestHead) keys.refuse(key, fmt::format("heads of at most {}, not {}", kLongestHead, length));
    keys.require(key + "_swa", length, "heads of two lengths");
    return length;
  };
  model.key_length = read_length("attention.key_length", model.width / model.heads);
  model.value_length = read_length("attention.value_length", model.key_length);
}

}  // namespace

Hyperparameters::Hyperparameters(const io::TensorFile& source, std::int64_t wanted_context)
    : file(source), family(family_of(source)), keys(source, family.architecture, family.gguf_keys) {
  refuse_unbuilt_features(keys);
  const std::int64_t trained = keys.count("context_length");
  if (wanted_context < 0 || wanted_context > INT32_MAX)
    throw UserError("the context is {}; expected a number of tokens, or 0 for the model's own", wanted_context);
  context = wanted_context > 0 ? wanted_context : trained;
  vocabulary = count_tokens(file, keys);
  width = keys.count("embedding_length");
  const std::int64_t blocks = keys.count("block_count");
  if (blocks > kMostLayers) keys.refuse("block_count", fmt::format("at most {}", kMostLayers));
  predicting_layers = keys.count("nextn_predict_layers", 0, 0);
  if (predicting_layers >= blocks) keys.refuse("nextn_predict_layers", "less than block_count");
  layers = blocks - predicting_layers;
  // A model whose MLPs are all experts needs no other length.
  const bool has_experts = keys.count("expert_count", 0, 0) > 0 && keys.has("expert_feed_forward_length");
  hidden = keys.layer_counts("feed_forward_length", blocks, has_experts ? std::optional(0) : std::nullopt,
                             has_experts ? 0 : 1);
  has_rope.assign(layers, 1);
  windows.resize(layers);
  read_heads(keys, *this);
  activation = keys.string("planish.activation", std::string(family.activation));
  note_unfollowed("planish.activation");
  epsilon = keys.non_negative(family.epsilon_key);
  score_scale = 1 / std::sqrt(key_length);
  family.read_keys(*this);
  keys.refuse_unread();
}

void Hyperparameters::note_unfollowed(std::string_view key, bool matters) {
  const std::string name = fmt::format("{}.{}", family.architecture, key);
  if (matters && keys.has(key) && std::ranges::count(unfollowed_keys, name) == 0) unfollowed_keys.push_back(name);
}

void Hyperparameters::read_windows(const WindowDefaults& defaults) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const std::int64_t window = keys.count("attention.sliding_window", defaults.length, 0);
  const bool has_flags = keys.is_array(kPattern);
  const std::vector<double> flags = keys.numbers(kPattern);
  if (has_flags && std::ssize(flags) != layers) keys.refuse(kPattern, "a period, or a flag for each layer");
  const std::int64_t period = has_flags ? 0 : keys.count(kPattern, defaults.period, 0);
  for (std::int64_t layer = 0; layer < layers; ++layer)
    windows[layer] = (has_flags ? flags[layer] != 0 : slides_in_period(layer, period)) ? window : 0;
}

void Hyperparameters::read_windows() {
  read_windows({});
  const std::int64_t window = std::ranges::max(windows);
  note_unfollowed("attention.sliding_window", window > 0 && window < context);
}

void Hyperparameters::read_experts(std::int64_t usual_hidden) {
  experts = keys.count("expert_count", 0, 0);
  if (experts == 0) return;
  experts_used = keys.count("expert_used_count");
  if (experts_used > experts) keys.refuse("expert_used_count", fmt::format("at most the {} experts", experts));
  expert_hidden = keys.count("expert_feed_forward_length", usual_hidden);
}

void Hyperparameters::read_score_scale() {
  const double usual = std::exchange(score_scale, keys.positive("attention.scale", score_scale));
  note_unfollowed("attention.scale", std::abs(score_scale / usual - 1) > 1e-6);
}

}  // namespace planish::importer::models
