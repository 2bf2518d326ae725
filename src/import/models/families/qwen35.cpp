// Qwen 3.5 and Qwen3-Next. Most layers are gated delta nets, the others have gated attention, and a model with experts
// also has a shared one.
#include <cmath>

#include "family_files.h"
#include "import/models/rows.h"
#include "ir/layers/activations.h"
#include "ir/layers/norms.h"

namespace planish::importer::models::qwen35 {
namespace {

using io::LazyTensor;

constexpr ConfigDefaults defaults(std::int64_t vocabulary, std::int64_t width, std::int64_t hidden, std::int64_t layers,
                                  std::int64_t kv_heads) {
  return {.vocabulary = vocabulary,
          .width = width,
          .hidden = hidden,
          .layers = layers,
          .heads = 16,
          .kv_heads = kv_heads,
          .head_length = 256,
          .context = 32768,
          .epsilon = 1e-6};
}

constexpr ConfigDefaults kDense = defaults(248320, 4096, 12288, 32, 4);
constexpr ConfigDefaults kWithExperts = defaults(248320, 2048, 512, 40, 2);
constexpr ConfigDefaults kNext = defaults(151936, 2048, 5632, 48, 2);

constexpr std::int64_t kUsualInterval = 4;
constexpr const char* kIntervalKey = "full_attention_interval";
constexpr const char* kRecurrentKey = "attention.recurrent_layers";
constexpr const char* kSharedKey = "expert_shared_feed_forward_length";
constexpr const char* kRenormalizeKey = "expert_weights_norm";

constexpr const char* kNames =
    "post_attention_norm=post_attention_layernorm attn_qkv=linear_attn.in_proj_qkv attn_gate=linear_attn.in_proj_z "
    "ssm_beta=linear_attn.in_proj_b ssm_alpha=linear_attn.in_proj_a ssm_conv1d=linear_attn.conv1d "
    "ssm_norm=linear_attn.norm ssm_out=linear_attn.out_proj ";
constexpr const char* kNextNames = "ssm_in=linear_attn.in_proj_qkvz ssm_ba=linear_attn.in_proj_ba ";
constexpr const char* kExpertNames =
    "ffn_gate_inp=mlp.gate ffn_gate_inp_shexp=mlp.shared_expert_gate ffn_gate_shexp=mlp.shared_expert.gate_proj "
    "ffn_up_shexp=mlp.shared_expert.up_proj ffn_down_shexp=mlp.shared_expert.down_proj";

/// The sizes of a gated delta net. Each head of queries and keys serves a group of the heads of values.
struct DeltaSizes {
  /// `keys` are an `io::Settings` or `GgufKeys`.
  template <class Keys>
  static DeltaSizes of(Keys& keys) {
    const std::int64_t key_heads = keys.count("ssm.group_count");
    const std::int64_t heads = keys.count("ssm.time_step_rank");
    const std::int64_t key_length = keys.count("ssm.state_size");
    if (heads % key_heads != 0) keys.refuse("ssm.group_count", "a divisor of ssm.time_step_rank");
    if (key_length > kLongestHead) keys.refuse("ssm.state_size", fmt::format("at most {}", kLongestHead));
    if (keys.count("ssm.inner_size") % heads != 0) keys.refuse("ssm.inner_size", "a multiple of ssm.time_step_rank");
    return {key_heads, heads, key_length, keys.count("ssm.inner_size") / heads};
  }

  std::int64_t group() const { return heads / key_heads; }
  std::int64_t keys() const { return key_heads * key_length; }
  std::int64_t values() const { return heads * value_length; }
  /// The queries, keys and values, which pass through the convolution.
  std::int64_t channels() const { return 2 * keys() + values(); }

  /// The rows of Qwen3-Next's one projection that attn_qkv has, and those that attn_gate has. It holds the queries,
  /// keys, values and gates of each group in turn.
  std::pair<Extents, Extents> ungrouped_rows() const {
    const std::int64_t run = group() * value_length;
    const auto rows = [&](std::int64_t first, std::int64_t count) {
      return rows_of_groups(key_heads, 2 * (key_length + run), first, count);
    };
    Extents mixed = rows(0, key_length);
    for (const Extents& more : {rows(key_length, key_length), rows(2 * key_length, run)})
      mixed.insert(mixed.end(), more.begin(), more.end());
    return {mixed, rows(2 * key_length + run, run)};
  }

  /// After `first` rows that stay, puts heads of `length` rows in an order in which head h is of group h % key_heads.
  Extents tiled_rows(std::int64_t first, std::int64_t length) const {
    Extents order = row_range(0, first);
    for (std::int64_t member = 0; member < group(); ++member)
      std::ranges::copy(rows_of_groups(key_heads, group() * length, first + member * length, length),
                        std::back_inserter(order));
    return order;
  }

  std::int64_t key_heads;
  std::int64_t heads;
  std::int64_t key_length;
  std::int64_t value_length;
};

void read_layers(ConfigReader& config) {
  ConfigKeys& keys = config.keys;
  config.read_rope({.share_key = "partial_rotary_factor", .share = 0.25});
  if (config.deciding_flag("attention_bias", false)) config.allow_biases("attn_q attn_k attn_v attn_output");
  config.allow_biases("ssm_dt");
  // transformers reads neither key, and would run another model than the one that they describe.
  keys.require("attn_output_gate", true, "attention without its gate");
  if (!lists("swish silu", keys.text("output_gate_type", "swish"))) keys.refuse("output_gate_type", "swish");
  const std::int64_t key_heads = config.deciding_count("linear_num_key_heads", 16);
  const std::int64_t heads = config.deciding_count("linear_num_value_heads", 32);
  if (heads % key_heads != 0) keys.refuse("linear_num_key_heads", "a divisor of linear_num_value_heads");
  const std::int64_t values = heads * config.deciding_count("linear_value_head_dim", 128);
  if (values > INT32_MAX) keys.refuse("linear_value_head_dim", "shorter heads");
  config.out.count("ssm.group_count", key_heads);
  config.out.count("ssm.time_step_rank", heads);
  config.out.count("ssm.inner_size", values);
  config.out.count("ssm.state_size", config.deciding_count("linear_key_head_dim", 128));
  config.out.count("ssm.conv_kernel", config.deciding_count("linear_conv_kernel_dim", 4));
  const std::int64_t interval =
      keys.value("layer_types").is_null() ? config.deciding_count(kIntervalKey, kUsualInterval) : 0;
  if (interval > 0) config.expected.deciding_keys.emplace_back("no layer_types");
  config.out.flags(kRecurrentKey, config.find_layers("linear_attention",
                                                     [&](std::int64_t layer) { return (layer + 1) % interval != 0; }));
}

void read_experts(ConfigReader& config, std::int64_t count, std::int64_t used) {
  config.read_experts({.count = count, .used = used, .hidden_key = "moe_intermediate_size", .hidden = 512});
  config.out.count(kSharedKey, config.deciding_count("shared_expert_intermediate_size", 512));
}

void read_dense(ConfigReader& config) {
  read_layers(config);
  // RoPE's sections share its pairs among a picture's three coordinates. For text all three are the position, so only
  // llama.cpp needs the key.
  Extents sections = config.rope_settings().counts("mrope_section");
  if (sections.empty()) sections = {11, 11, 10};
  sections.resize(4);
  config.out.counts("rope.dimension_sections", sections);
}

void read_with_experts(ConfigReader& config) {
  read_dense(config);
  read_experts(config, 256, 8);
}

void read_next(ConfigReader& config) {
  read_layers(config);
  read_experts(config, 512, 10);
  config.keys.require("decoder_sparse_step", 1, "layers without experts");
  config.keys.require("mlp_only_layers", nlohmann::json::array(), "layers without experts");
  if (!config.keys.flag("norm_topk_prob", true)) config.out.flag(kRenormalizeKey, false);
}

/// transformers stores the gains of these norms less one.
bool is_gain_less_one(const LazyTensor& tensor) {
  const std::string stem = stem_of(tensor.name());
  return stem.ends_with("norm") && stem != "ssm_norm";
}

/// MLX adds the one to the gains as it converts a checkpoint. Only its layout of the taps shows that it has.
void restore_gains(std::vector<LazyTensor>& tensors) {
  const auto is_from_mlx = [](const LazyTensor& tensor) {
    return stem_of(tensor.name()) == "ssm_conv1d" && tensor.shape().size() == 3 && tensor.shape()[1] > 1 &&
           tensor.shape()[2] == 1;
  };
  if (std::ranges::none_of(tensors, is_from_mlx)) return;
  for (LazyTensor& tensor : tensors) {
    if (is_gain_less_one(tensor) && tensor.byte_count() > 0)
      tensor = mapped(tensor, [](float gain) { return gain - 1; });
  }
}

LazyTensor with_gguf_values(const LazyTensor& tensor, const io::Settings& keys) {
  if (is_gain_less_one(tensor)) return mapped(tensor, [](float gain) { return gain + 1; });
  if (stem_of(tensor.name()) == "ssm_a") return mapped(tensor, [](float log) { return -std::exp(log); });
  return flatten_taps(tensor, keys);
}

/// transformers has the heads of each group together, and a GGUF file of Qwen 3.5 has them tiled.
LazyTensor with_tiled_heads(const LazyTensor& given, const io::Settings& keys) {
  LazyTensor tensor = with_gguf_values(given, keys);
  const DeltaSizes sizes = DeltaSizes::of(keys);
  if (sizes.group() == 1) return tensor;
  const std::string stem = stem_of(tensor.name());
  const Extents& shape = tensor.shape();
  if (lists("attn_qkv ssm_conv1d", stem) && shape[0] == sizes.channels())
    return with_rows(tensor, sizes.tiled_rows(2 * sizes.keys(), sizes.value_length));
  if (stem == "attn_gate" && shape[0] == sizes.values())
    return with_rows(tensor, sizes.tiled_rows(0, sizes.value_length));
  if (lists("ssm_beta ssm_alpha ssm_a ssm_dt", stem) && shape[0] == sizes.heads)
    return with_rows(tensor, sizes.tiled_rows(0, 1));
  if (stem == "ssm_out" && shape.size() == 2 && shape[1] == sizes.values())
    return with_column_runs(tensor, sizes.tiled_rows(0, 1));
  return tensor;
}

std::vector<LazyTensor> split_next(const LazyTensor& tensor, const io::Settings& keys) {
  if (stem_of(tensor.name()) != "ssm_in") return split_gates(tensor, keys);
  const DeltaSizes sizes = DeltaSizes::of(keys);
  if (tensor.shape().empty() || tensor.shape()[0] != sizes.channels() + sizes.values()) return {tensor};
  const auto [mixed, gates] = sizes.ungrouped_rows();
  return {with_stem(with_rows(tensor, mixed), "attn_qkv"), with_stem(with_rows(tensor, gates), "attn_gate")};
}

void read_keys(Hyperparameters& model) {
  model.read_rope();
  model.read_experts(model.hidden[0] / std::max<std::int64_t>(model.keys.count("expert_used_count", 0, 0), 1));
  model.note_unfollowed(kRenormalizeKey, !model.keys.flag(kRenormalizeKey, true));
}

/// The projections of a gated delta net: what the convolution takes, the output's gates, and the strengths' and the
/// decays' logits. Files join them in several ways.
std::vector<Value> project(const DecoderBlock& block, const DeltaSizes& sizes, Value x) {
  const auto linear = [&](const std::string& name, std::int64_t outputs) {
    return block.linear(name, outputs, block.settings().width);
  };
  std::vector<LinearWeights> parts;
  const auto add = [&](const std::string& first, std::int64_t first_length, const std::string& second,
                       std::int64_t second_length, const std::string& joined) {
    if (!block.has(joined)) {
      parts.push_back(linear(first, first_length));
      parts.push_back(linear(second, second_length));
      return;
    }
    const LinearWeights both = linear(joined, first_length + second_length);
    parts.push_back(both.part(first, row_range(0, first_length)));
    parts.push_back(both.part(second, row_range(first_length, second_length)));
  };
  if (block.has("ssm_in")) {
    const LinearWeights both = linear("ssm_in", sizes.channels() + sizes.values());
    const auto [mixed, gates] = sizes.ungrouped_rows();
    parts = {both.part("attn_qkv", mixed), both.part("attn_gate", gates)};
  } else {
    add("attn_qkv", sizes.channels(), "attn_gate", sizes.values(), "attn_qkv_gate");
  }
  if (block.settings().family.architecture == "qwen3next") {
    const LinearWeights both = linear("ssm_ba", 2 * sizes.heads);
    parts.push_back(both.part("ssm_beta", rows_of_groups(sizes.key_heads, 2 * sizes.group(), 0, sizes.group())));
    parts.push_back(
        both.part("ssm_alpha", rows_of_groups(sizes.key_heads, 2 * sizes.group(), sizes.group(), sizes.group())));
  } else {
    add("ssm_beta", sizes.heads, "ssm_alpha", sizes.heads, "ssm_beta_alpha");
  }
  return block.apply_each(parts, x);
}

/// Gives the `kept` rows.
Value delta_net(const DecoderBlock& block, Value x) {
  Hyperparameters& model = block.settings();
  const DeltaSizes sizes = DeltaSizes::of(model.keys);
  const Dim& rows = x.dim(0);
  const std::vector<Value> parts = project(block, sizes, x);
  const Value mixed = block.activate(block.convolve("ssm_conv1d", parts[0], model.keys.count("ssm.conv_kernel")));
  const auto length = static_cast<double>(sizes.key_length);
  const auto unit_heads = [&](std::int64_t first, double factor) {
    const Value heads =
        ops::reshape(ops::slice(mixed, 1, first, sizes.keys()), {rows, sizes.key_heads, sizes.key_length});
    const Value unit = layers::normalize(heads, {2}, 1e-6 / length, false).value * (factor / std::sqrt(length));
    if (model.family.architecture != "qwen3next") return unit;
    // Qwen3-Next keeps each group's heads together in GGUF too, so each head gets a copy of its own.
    const Value copies =
        ops::broadcast(ops::with_axis(unit, 2), {rows, sizes.key_heads, sizes.group(), sizes.key_length});
    return ops::reshape(copies, {rows, sizes.heads, sizes.key_length});
  };
  const Shape shape{rows, sizes.heads, sizes.value_length};
  const Value rates = layers::softplus(parts[3] + block.floats("ssm_dt", {sizes.heads}, ".bias"));
  const Value read =
      block.gated_delta_rule({.queries = unit_heads(0, 1 / std::sqrt(length)),
                              .keys = unit_heads(sizes.keys(), 1),
                              .values = ops::reshape(ops::slice(mixed, 1, 2 * sizes.keys(), sizes.values()), shape),
                              .log_decays = rates * block.floats("ssm_a", {sizes.heads}, ""),
                              .strengths = ops::sigmoid(parts[2])});
  const Value gated = block.rms_norm(read, "ssm_norm") * layers::silu(ops::reshape(parts[1], shape));
  return block.apply(block.linear("ssm_out", model.width, sizes.values()),
                     block.kept(ops::reshape(gated, {rows, sizes.values()})));
}

Value feed_forward(const DecoderBlock& block, Value x) {
  Hyperparameters& model = block.settings();
  if (model.experts == 0) return block.gated_mlp(x);
  // The converter writes a matrix of one row, and llama.cpp's quantiser a vector.
  const bool is_vector = block.peek("ffn_gate_inp_shexp").shape().size() == 1;
  const Value gate = block.floats("ffn_gate_inp_shexp", is_vector ? Extents{model.width} : Extents{1, model.width});
  const Value share = ops::sigmoid(ops::sum(x * gate, {1}));
  const Value routed = block.experts(x, model.keys.flag(kRenormalizeKey, true));
  return routed + block.shared_expert(x, model.keys.count(kSharedKey, block.hidden())) * share;
}

/// A flag for each layer that is a gated delta net.
Extents recurrent_layers(Hyperparameters& model) {
  if (model.keys.has(kRecurrentKey))
    return model.keys.layer_counts(kRecurrentKey, model.layers + model.predicting_layers, {}, 0);
  const std::int64_t interval = model.keys.count(kIntervalKey, kUsualInterval);
  Extents flags;
  for (std::int64_t layer = 1; layer <= model.layers; ++layer) flags.push_back(layer % interval);
  return flags;
}

Value forward(Decoder& model) {
  const Extents is_recurrent = recurrent_layers(model.settings());
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const Value normed = block.rms_norm(x, "attn_norm");
    if (is_recurrent[block.index()] != 0) {
      x = block.kept(x);
      x = x + delta_net(block, normed);
    } else {
      x = block.add_attention(x, block.rope(block.rms_norm_heads(block.qkv(normed, {.has_gates = true}))));
    }
    x = x + feed_forward(block, block.rms_norm(x, "post_attention_norm"));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  const Family dense{
      .architecture = "qwen35",
      .model_types = {{.name = "qwen3_5", .defaults = kDense, .read = read_dense, .has_text_config = true},
                      {"qwen3_5_text", kDense, read_dense}},
      .config_keys =
          "linear_num_key_heads linear_num_value_heads linear_key_head_dim linear_value_head_dim "
          "linear_conv_kernel_dim full_attention_interval shared_expert_intermediate_size attn_output_gate "
          "output_gate_type mtp_* language_model_only",
      .gguf_keys =
          "ssm.conv_kernel ssm.group_count ssm.inner_size ssm.state_size ssm.time_step_rank "
          "attention.recurrent_layers full_attention_interval nextn_predict_layers",
      .folder = {.names = std::string(kNames) + kUsualTensorNames,
                 .whole_names = "ssm_a=linear_attn.A_log ssm_dt.bias=linear_attn.dt_bias",
                 .skipped = "visual. vision_tower. mtp.",
                 .restore = restore_gains,
                 .to_gguf = with_tiled_heads},
      .read_keys = read_keys,
      .forward = forward};
  Family with_experts = dense;
  with_experts.architecture = "qwen35moe";
  with_experts.model_types = {
      {.name = "qwen3_5_moe", .defaults = kWithExperts, .read = read_with_experts, .has_text_config = true},
      {"qwen3_5_moe_text", kWithExperts, read_with_experts}};
  with_experts.spelling.hidden = "";
  with_experts.gguf_keys = "expert_count expert_used_count expert_shared_feed_forward_length nextn_predict_layers";
  with_experts.folder.names += expert_names("mlp") + kExpertNames;
  with_experts.folder.split = split_gates;
  Family next = with_experts;
  next.architecture = "qwen3next";
  next.model_types = {{"qwen3_next", kNext, read_next}};
  next.folder.names = kNextNames + next.folder.names;
  next.folder.to_gguf = with_gguf_values;
  next.folder.split = split_next;
  return {dense, with_experts, next};
}

}  // namespace planish::importer::models::qwen35
