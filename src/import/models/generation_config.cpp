// generation_config.json, as transformers' `generate` follows it.
#include <nlohmann/json.hpp>

#include "import/models/tokenizer_import.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

/// Each setting that we follow, with the value that transformers takes where a file gives none.
constexpr std::string_view kFollowedKeys = R"({"do_sample": false, "temperature": 1, "top_k": 50, "top_p": 1,
  "min_p": null, "repetition_penalty": 1, "max_length": 20, "max_new_tokens": null, "min_length": 0,
  "min_new_tokens": null, "no_repeat_ngram_size": 0, "suppress_tokens": null, "begin_suppress_tokens": null,
  "bad_words_ids": null, "sequence_bias": null, "stop_strings": null})";

/// Settings that we cannot follow, each with the value at which it does nothing.
constexpr std::string_view kUnbuiltKeys = R"({"num_beams": 1, "num_beam_groups": 1, "penalty_alpha": 0,
  "guidance_scale": 1, "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "token_healing": false,
  "forced_bos_token_id": null, "forced_eos_token_id": null, "dola_layers": null, "force_words_ids": null,
  "exponential_decay_length_penalty": null, "constraints": null, "watermarking_config": null})";

/// More settings that we cannot follow, which matter only when sampling.
constexpr std::string_view kUnbuiltSamplingKeys =
    R"({"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": null})";

void ignore_harmless_generation_keys(io::JsonFields& fields) {
  // The vocabulary has the first two.
  fields.ignore({"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"});
  // The next keys change what a call returns, or how fast.
  fields.ignore({"use_cache", "cache_implementation", "cache_config", "max_cache_len", "return_legacy_cache",
                 "compile_config", "disable_compile", "prefill_chunk_size", "continuous_batching_config", "low_memory",
                 "max_time", "num_return_sequences", "output_attentions", "output_hidden_states", "output_scores",
                 "output_logits", "return_dict_in_generate", "renormalize_logits", "remove_invalid_values"});
  // Speculative decoding gives the model's own distribution.
  fields.ignore({"is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule",
                 "assistant_confidence_threshold", "prompt_lookup_num_tokens", "max_matching_ngram_size",
                 "assistant_early_exit", "assistant_lookbehind", "target_lookbehind", "use_mtp", "speculation_type"});
  // Only beam search reads these.
  fields.ignore({"early_stopping", "length_penalty", "diversity_penalty"});
  // Published files carry these, and `generate` never looks at them.
  fields.ignore({"transformers_version", "attn_implementation", "trust_remote_code", "chat_format", "max_window_size",
                 "unk_token_id", "generation_kwargs", "torch_dtype", "dtype", "name_or_path", "presence_penalty",
                 "frequency_penalty"});
}

std::int64_t read_count(io::JsonFields& fields, const std::string& key, std::int64_t otherwise) {
  if (!fields.find(key)) return otherwise;
  const double count = fields.number(key);
  if (count < 0) fields.refuse(key, "0 or more");
  // Some files say "no limit" with a huge number.
  return static_cast<std::int64_t>(std::min<double>(count, INT32_MAX));
}

double read_real(io::JsonFields& fields, const std::string& key, double otherwise, double most) {
  const double value = fields.number(key, otherwise);
  if (fields.find(key) && (value < 0 || value > most)) fields.refuse(key, fmt::format("0 to {}", most));
  return value;
}

text::Tokens read_token_ids(io::JsonFields& fields, const std::string& key, const Json& ids) {
  text::Tokens tokens;
  for (const Json& id : ids) {
    if (!id.is_number_integer() || id < 0 || id > INT32_MAX) fields.refuse(key, "tokens");
    tokens.push_back(id);
  }
  return tokens;
}

void read_sampling(io::JsonFields& fields, GenerateOptions& defaults) {
  constexpr double kHighest = 1e6;
  const bool states_values = std::ranges::any_of(std::array{"temperature", "top_k", "top_p", "min_p"},
                                                 [&](const char* key) { return fields.find(key) != nullptr; });
  // Few files state do_sample, so its absence is no wish for greedy text, and values are followed as llama.cpp does.
  const bool is_greedy = !fields.flag("do_sample", true);
  if (states_values || fields.flag("do_sample", false)) {
    defaults.temperature = read_real(fields, "temperature", 1, kHighest);
    // Files that are meant for vLLM say -1 for all.
    defaults.top_k = std::max<std::int64_t>(fields.integer("top_k", 50), 0);
    defaults.top_p = read_real(fields, "top_p", 1, 1);
    defaults.min_p = read_real(fields, "min_p", 0, 1);
  }
  fields.ignore({"temperature", "top_k", "top_p", "min_p"});
  if (is_greedy) defaults.temperature = 0;
  if (const double penalty = read_real(fields, "repetition_penalty", 1, kHighest); penalty != 1) {
    defaults.repeat_penalty = penalty;
    defaults.repeat_window = 0;
  }
}

void read_biases(io::JsonFields& fields, const text::Vocabulary& vocabulary, text::GenerationSettings& settings) {
  const auto list = [&](const char* key) { return fields.find(key) ? *fields.find(key) : Json::array(); };
  settings.suppressed = read_token_ids(fields, "suppress_tokens", list("suppress_tokens"));
  settings.suppressed_first = read_token_ids(fields, "begin_suppress_tokens", list("begin_suppress_tokens"));
  for (const Json& entry : list("sequence_bias")) {
    if (!entry.is_array() || entry.size() != 2 || entry[0].empty() || !entry[1].is_number())
      fields.refuse("sequence_bias", "pairs of a list of tokens and a number");
    settings.biases.push_back({read_token_ids(fields, "sequence_bias", entry[0]),
                               static_cast<float>(std::clamp(entry[1].get<double>(), -1e30, 1e30))});
  }
  for (const Json& word : list("bad_words_ids")) {
    const text::Tokens tokens = read_token_ids(fields, "bad_words_ids", word);
    if (tokens.empty()) fields.refuse("bad_words_ids", "lists of tokens");
    // transformers lets a reply end even so.
    if (tokens.size() == 1 && (tokens[0] == vocabulary.end || std::ranges::count(vocabulary.other_ends, tokens[0]) > 0))
      continue;
    settings.biases.push_back({tokens, -std::numeric_limits<float>::infinity()});
  }
  for (const Json& stop : list("stop_strings")) {
    if (!stop.is_string() || stop.get<std::string>().empty())
      fields.refuse("stop_strings", "strings that are not empty");
    settings.defaults.stop.push_back(stop);
  }
}

}  // namespace

Json generation_keys_of(const Json& config) {
  Json found = Json::object();
  for (const std::string_view table : {kFollowedKeys, kUnbuiltKeys, kUnbuiltSamplingKeys}) {
    const Json keys = parse_json(table);
    for (const Json& part : {config.value("text_config", Json()), config}) {
      // Old versions of transformers wrote out every default.
      for (const auto& [key, usual] : keys.items()) {
        if (part.contains(key) && !part[key].is_null() && part[key] != usual) found[key] = part[key];
      }
    }
  }
  return found;
}

text::GenerationSettings import_generation_config(const Json& generation, const std::string& path,
                                                  const text::Vocabulary& vocabulary) {
  io::JsonFields fields(generation, path);
  text::GenerationSettings settings;
  read_sampling(fields, settings.defaults);
  read_biases(fields, vocabulary, settings);
  settings.defaults.max_tokens = read_count(fields, "max_new_tokens", kModelDefault);
  settings.max_length = read_count(fields, "max_length", 0);
  settings.min_new_tokens = read_count(fields, "min_new_tokens", 0);
  settings.min_length = read_count(fields, "min_length", 0);
  if (fields.find("min_new_tokens")) settings.min_length = 0;
  settings.no_repeat_ngram = read_count(fields, "no_repeat_ngram_size", 0);

  // The model still gives tokens and logits, so these are refused only when it is asked for a reply.
  const auto stated = [&](const std::string& key) { return fmt::format("{} = {}", key, io::excerpt(generation[key])); };
  for (const auto& [keys, list] : {std::pair(parse_json(kUnbuiltKeys), &settings.unsupported),
                                   {parse_json(kUnbuiltSamplingKeys), &settings.unsupported_sampling}}) {
    for (const auto& [key, idle] : keys.items()) {
      if (const Json* value = fields.find(key); value && *value != idle) list->push_back(stated(key));
    }
  }
  ignore_harmless_generation_keys(fields);
  for (const std::string& key : fields.unread()) {
    if (!key.starts_with('_')) settings.unsupported.push_back(stated(key));
  }
  return settings;
}

}  // namespace planish::importer::models
