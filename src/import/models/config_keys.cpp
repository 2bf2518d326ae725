#include "import/models/config_keys.h"

#include <charconv>
#include <cmath>

#include "import/models/hugging_face_config.h"
#include "import/models/importers.h"
#include "io/error.h"
#include "io/tensors/json_fields.h"

namespace planish::importer::models {

using Json = nlohmann::json;

ConfigKeys::ConfigKeys(Json object, std::string model, std::string path, std::string file)
    : object_(std::move(object)), model_(std::move(model)), path_(std::move(path)), file_(std::move(file)) {}

const Json& ConfigKeys::value(const std::string& key) {
  static const Json kNull;
  read_.insert(key);
  return has(key) ? object_[key] : kNull;
}

std::int64_t ConfigKeys::count(const std::string& key, std::optional<std::int64_t> otherwise, std::int64_t least) {
  const Json& given = value(key);
  const double number =
      given.is_number() ? given.get<double>() : static_cast<double>(given.is_null() ? otherwise.value_or(-1) : -1);
  if (number < static_cast<double>(least) || number > INT32_MAX || number != std::floor(number))
    refuse(key, least > 0 ? "a positive whole number" : "a whole number that is not negative");
  return static_cast<std::int64_t>(number);
}

std::vector<std::int64_t> ConfigKeys::counts(const std::string& key) {
  const Json& given = value(key);
  const auto is_count = [](const Json& each) { return each.is_number_integer() && each >= 0 && each <= INT32_MAX; };
  if (given.is_null()) return {};
  if (!given.is_array() || !std::ranges::all_of(given, is_count)) refuse(key, "a list of whole numbers from 0 up");
  return given.get<std::vector<std::int64_t>>();
}

double ConfigKeys::positive(const std::string& key, std::optional<double> otherwise) {
  using Limits = std::numeric_limits<float>;
  const Json& given = value(key);
  if (given.is_null() && otherwise) return *otherwise;
  const double number = given.is_number() ? given.get<double>() : 0;
  if (number < Limits::min() || number > Limits::max()) refuse(key, "a positive number");
  return number;
}

double ConfigKeys::positive_or_off(const std::string& key, double if_absent) {
  if (!has(key)) return if_absent;
  return value(key) == 0 ? 0 : positive(key, 0);
}

bool ConfigKeys::flag(const std::string& key, bool if_absent) {
  const Json& given = value(key);
  if (given.is_null()) return !has(key) && if_absent;
  if (!given.is_boolean()) refuse(key, "true or false");
  return given.get<bool>();
}

std::string ConfigKeys::text(const std::string& key, const std::string& otherwise) {
  const Json& given = value(key);
  if (given.is_null()) return otherwise;
  if (!given.is_string()) refuse(key, "a string");
  return given.get<std::string>();
}

ConfigKeys ConfigKeys::nested(const std::string& key) {
  const Json& given = value(key);
  if (!given.is_null() && !given.is_object()) refuse(key, "an object");
  return {given.is_null() ? Json::object() : given, model_, path_ + key + ".", file_};
}

void ConfigKeys::supply(const std::string& key, std::string_view value) {
  if (object_[key].is_null()) object_[key] = parse_json(value);
}

std::vector<std::string> ConfigKeys::names() const {
  std::vector<std::string> all;
  for (const auto& entry : object_.items()) all.push_back(entry.key());
  return all;
}

void ConfigKeys::update(const ConfigKeys& newer) {
  if (newer.empty()) return;
  object_.update(newer.object_);
  path_ = newer.path_;
}

void ConfigKeys::require(const std::string& key, const Json& only, std::string_view feature) {
  const bool agrees = only.is_boolean() ? flag(key, only) == only : value(key).is_null() || value(key) == only;
  if (!agrees) refuse(key, fmt::format("{}, as {} cannot be run", io::excerpt(only), feature));
}

void ConfigKeys::refuse(const std::string& key, std::string_view expected) const {
  const std::string shown = has(key) ? io::excerpt(object_[key]) : "missing";
  throw io::bad_file(io::Cause::unsupported, {model_}, "{}: {}{} is {}; expected {}", file_, path_, key, shown,
                     expected);
}

void ConfigKeys::refuse_unread(std::string_view harmless) const {
  std::vector<std::string> unknown;
  for (const auto& [key, given] : object_.items()) {
    if (!given.is_null() && !read_.contains(key) && !lists(harmless, key)) unknown.push_back(path_ + key);
  }
  refuse_unknown_keys(unknown, model_ + ": " + file_);
}

std::pair<int, int> release_of(std::string_view version) {
  std::pair release(0, 0);
  const char* const end = version.data() + version.size();
  const char* const dot = std::from_chars(version.data(), version.data() + version.size(), release.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, release.second);
  return release;
}

std::string harmless_config_keys() {
  std::string keys =
      // Shared code reads these for some families, and transformers ignores them in the others.
      "vocab_size attention_bias tie_word_embeddings rope_parameters rope_scaling rope_theta partial_rotary_factor "
      "original_max_position_embeddings sliding_window layer_types text_config "
      // Where the file came from, and how transformers loads and calls a model.
      "_* model_type architectures auto_map custom_pipelines name_or_path *_version dtype *_dtype torchscript "
      "use_bfloat16 tf_legacy_loss return_dict output_attentions output_hidden_states output_past use_cache "
      "cache_implementation attn_implementation experts_implementation chunk_size_feed_forward is_decoder "
      "is_encoder_decoder add_cross_attention cross_attention_hidden_size tie_encoder_decoder pruned_heads "
      "keys_to_ignore_at_inference base_model_tp_plan base_model_pp_plan reorder_and_upcast_attn "
      // Training, and heads for other tasks, whose tensors are refused if a checkpoint has them.
      "*dropout *dropout_prob *dropout_rate *pdrop initializer_* init_* *gradient_checkpointing embedding_fraction "
      "summary_* id2label label2id num_labels problem_type finetuning_task task_specific_params loss_type "
      "predict_special_tokens n_special "
      // Text and sampling, which the tokenizer's importer reads.
      "*_token_id *_token_ids *_token_index *_token tokenizer_* prefix padding_side max_length max_new_tokens "
      "min_length do_sample early_stopping num_beams num_beam_groups temperature top_k top_p min_p typical_p "
      "*_penalty *no_repeat_ngram_size bad_words_ids num_return_sequences output_scores return_dict_in_generate "
      "remove_invalid_values *suppress_tokens epsilon_cutoff eta_cutoff num_assistant_tokens* assistant_* "
      "target_lookbehind "
      // Pictures and sound, which are not taken.
      "vision_config audio_config mm_tokens_per_image "
      // A family without experts refuses their tensors, if a checkpoint has them.
      "num_experts num_local_experts num_experts_per_tok moe_intermediate_size norm_topk_prob output_router_logits "
      "router_aux_loss_coef router_jitter_noise "
      // Notes of other tools.
      "unsloth_* transformers.js_config onnx_* neuron model_name model_creator base_model license version verbose "
      "use_flash_att* flash_attention use_fused_* use_memory_efficient_attention use_liger_kernel "
      // Left in published checkpoints by the code that trained them.
      "n_ctx max_sequence_length model_max_length seq_len rotary rope_interleaved use_mrope "
      "attention_softmax_in_fp32 bias_dropout_fusion masked_softmax_fusion offset_alibi skip_bias_add "
      "skip_bias_add_qkv learned_pos_emb use_pad_tok_in_ffn fc_type full_attn_mod interpolate_factor lm_head_bias "
      "sliding_window_size num_nextn_predict_layers multiple_of ffn_dim_multiplier "
      "make_vocab_size_divisible_by pad_vocab_size_multiple dual_chunk_attention_config ff_factor n_head_kv "
      "kv_channels num_steps z_loss_weight max_seq_length bf16 fp16 fp32";
  for (const Family& family : families()) {
    const ConfigSpelling& own = family.spelling;
    for (const std::string_view names : {family.config_keys, own.width, own.hidden, own.layers, own.heads, own.kv_heads,
                                         own.head_length, own.context, own.epsilon, own.activation})
      keys += fmt::format(" {}", names);
  }
  return keys;
}

}  // namespace planish::importer::models
