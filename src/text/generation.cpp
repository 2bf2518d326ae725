#include "text/generation.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "io/tensors/settings.h"

namespace planish::text {
namespace {

constexpr std::string_view kSampling = "general.sampling.";
/// The prefix of the settings that GGUF has no standard key for.
constexpr std::string_view kOwnSampling = "general.sampling.planish.";
constexpr std::string_view kSuppressed = "tokenizer.ggml.suppress_tokens";
/// The window that stands for the whole text in GGUF. There 0 turns the penalty off, and not every llama.cpp takes -1.
constexpr std::int64_t kWholeText = 1 << 20;

constexpr auto kRealOptions = std::to_array<std::pair<std::string_view, double GenerateOptions::*>>(
    {{"temp", &GenerateOptions::temperature},
     {"top_p", &GenerateOptions::top_p},
     {"min_p", &GenerateOptions::min_p},
     {"penalty_repeat", &GenerateOptions::repeat_penalty}});
constexpr auto kLengths = std::to_array<std::pair<std::string_view, std::int64_t GenerationSettings::*>>(
    {{"max_length", &GenerationSettings::max_length},
     {"min_length", &GenerationSettings::min_length},
     {"min_new_tokens", &GenerationSettings::min_new_tokens},
     {"no_repeat_ngram_size", &GenerationSettings::no_repeat_ngram}});

/// The decimal that a float was made from, so that a file's 0.6 samples exactly as the option 0.6 does.
double as_written(double stored) {
  const std::string shortest = fmt::format("{}", static_cast<float>(std::clamp(stored, -1e30, 1e30)));
  std::from_chars(shortest.data(), shortest.data() + shortest.size(), stored);
  return stored;
}

Tokens token_list(const io::Settings& keys, std::string_view key) {
  Tokens tokens;
  for (const std::int64_t id : keys.integers(key))
    tokens.push_back(id >= 0 && id <= INT32_MAX ? static_cast<Token>(id) : kNoToken);
  return tokens;
}

/// Follows llama.cpp's list of samplers, in which one that is left out is off. Returns false if it cannot.
bool follow_sequence(const std::string& sequence, GenerationSettings& settings) {
  // An idle sampler does nothing unless an option turns it on, and files either cannot set that option or are refused.
  constexpr auto kIdle =
      std::to_array<std::string_view>({"dry", "top_n_sigma", "typ_p", "typical_p", "typical", "xtc"});
  std::vector<std::string> names = split(sequence, ';');
  for (std::string& name : names) {
    std::ranges::replace(name, '-', '_');
    if (name == "temp") name = "temperature";
  }
  std::erase_if(names, [&](const std::string& name) { return name.empty() || std::ranges::count(kIdle, name) > 0; });
  const auto has = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  if (!has("penalties")) settings.defaults.repeat_penalty = 1;
  if (!has("temperature")) settings.defaults.temperature = 1;
  if (!has("top_k")) settings.defaults.top_k = 0;
  if (!has("top_p")) settings.defaults.top_p = 1;
  if (!has("min_p")) settings.defaults.min_p = 0;
  const auto fits = [&](std::vector<std::string> order) {
    std::erase_if(order, [&](const std::string& name) { return !has(name); });
    return order == names;
  };
  if (fits({"penalties", "temperature", "top_k", "top_p", "min_p"}) ||
      fits({"penalties", "top_k", "temperature", "top_p", "min_p"}))
    return true;
  settings.scales_last = fits({"penalties", "top_k", "top_p", "min_p", "temperature"});
  return settings.scales_last;
}

void read_own_keys(const io::Settings& own, GenerationSettings& settings) {
  settings.defaults.max_tokens = own.count("max_new_tokens", kModelDefault, 0);
  settings.defaults.stop = own.strings("stop_strings");
  for (const auto& [key, length] : kLengths) settings.*length = own.count(key, 0, 0);
  settings.suppressed_first = token_list(own, "begin_suppress_tokens");
  settings.unsupported = own.strings("unsupported");
  settings.unsupported_sampling = own.strings("unsupported_sampling");
  // The token sequences are concatenated into one list, each ended by -1.
  const Tokens tokens = token_list(own, "bias_tokens");
  auto start = tokens.begin();
  for (const double amount : own.numbers("biases")) {
    const auto end = std::find(start, tokens.end(), kNoToken);
    if (end == start || end == tokens.end()) own.refuse("bias_tokens", "a sequence of tokens for each bias");
    settings.biases.push_back({{start, end}, static_cast<float>(amount)});
    start = end + 1;
  }
}

bool is_known_setting(std::string_view key) {
  constexpr auto kOthers = std::to_array<std::string_view>(
      {"top_k", "penalty_last_n", "sequence", "mirostat", "mirostat_tau", "mirostat_eta", "xtc_probability",
       "xtc_threshold", "planish.max_new_tokens", "planish.stop_strings", "planish.begin_suppress_tokens",
       "planish.unsupported", "planish.unsupported_sampling", "planish.bias_tokens", "planish.biases"});
  return std::ranges::count(kOthers, key) > 0 ||
         std::ranges::any_of(kRealOptions, [&](const auto& option) { return option.first == key; }) ||
         std::ranges::any_of(kLengths,
                             [&](const auto& length) { return fmt::format("planish.{}", length.first) == key; });
}

}  // namespace

bool GenerationSettings::has_key(std::string_view key) { return key.starts_with(kSampling) || key == kSuppressed; }

GenerationSettings GenerationSettings::read(const io::Metadata& metadata, const std::string& source) {
  const io::Settings keys(metadata, source, std::string(kSampling));
  GenerationSettings settings;
  read_own_keys({metadata, source, std::string(kOwnSampling)}, settings);
  settings.suppressed = token_list({metadata, source}, kSuppressed);
  GenerateOptions& defaults = settings.defaults;
  // To llama.cpp, a value below 0 is 0.
  for (const auto& [key, option] : kRealOptions) {
    if (keys.has(key)) defaults.*option = std::max(as_written(keys.number(key)), 0.0);
  }
  defaults.top_p = std::min(defaults.top_p, 1.0);
  if (keys.has("top_k")) defaults.top_k = std::max<std::int64_t>(keys.count("top_k", {}, -1), 0);
  if (keys.has("penalty_last_n")) {
    const std::int64_t window = keys.count("penalty_last_n", {}, -1);
    if (window == 0) defaults.repeat_penalty = 1;
    if (window != 0) defaults.repeat_window = window < 0 || window >= kWholeText ? 0 : window;
  }
  for (const auto& [key, value] : metadata) {
    if (!key.starts_with(kSampling)) continue;
    const std::string name = key.substr(kSampling.size());
    const std::string setting = fmt::format("{} = {}", key, value.to_json(4).substr(0, 100));
    if (!is_known_setting(name)) settings.unsupported.push_back(setting);
    if (((name == "mirostat" || name == "xtc_probability") && keys.number(name) > 0) ||
        (name == "sequence" && !follow_sequence(keys.string(name), settings)))
      settings.unsupported_sampling.push_back(setting);
  }
  return settings;
}

void GenerationSettings::write(io::Metadata& metadata) const {
  using io::MetadataValue;
  const auto set = [&](std::string_view start, std::string_view key, MetadataValue value) {
    set_key(metadata, fmt::format("{}{}", start, key), std::move(value));
  };
  const auto set_count = [&](std::string_view start, std::string_view key, std::int64_t count) {
    if (count != kModelDefault)
      set(start, key, MetadataValue::number(ElementType::i32, static_cast<std::int32_t>(count)));
  };
  const auto set_list = [&](std::string_view start, std::string_view key, ElementType dtype, const auto& list) {
    if (!list.empty()) set(start, key, {HostTensor::of(dtype, {std::ssize(list)}, list)});
  };
  const auto set_strings = [&](std::string_view key, const std::vector<std::string>& list) {
    if (!list.empty()) set(kOwnSampling, key, {list});
  };
  for (const auto& [key, option] : kRealOptions) {
    if (defaults.*option != kModelDefault)
      set(kSampling, key, MetadataValue::number(ElementType::f32, static_cast<float>(defaults.*option)));
  }
  set_count(kSampling, "top_k", defaults.top_k);
  set_count(kSampling, "penalty_last_n", defaults.repeat_window == 0 ? kWholeText : defaults.repeat_window);
  set_count(kOwnSampling, "max_new_tokens", defaults.max_tokens);
  for (const auto& [key, length] : kLengths) {
    if (this->*length > 0) set_count(kOwnSampling, key, this->*length);
  }
  set_list(kSuppressed, "", ElementType::i32, suppressed);
  set_list(kOwnSampling, "begin_suppress_tokens", ElementType::i32, suppressed_first);
  Tokens sequences;
  std::vector<float> amounts;
  for (const Bias& bias : biases) {
    sequences.insert(sequences.end(), bias.tokens.begin(), bias.tokens.end());
    sequences.push_back(kNoToken);
    amounts.push_back(bias.amount);
  }
  set_list(kOwnSampling, "bias_tokens", ElementType::i32, sequences);
  set_list(kOwnSampling, "biases", ElementType::f32, amounts);
  set_strings("stop_strings", defaults.stop);
  set_strings("unsupported", unsupported);
  set_strings("unsupported_sampling", unsupported_sampling);
}

GenerateOptions GenerationSettings::complete(GenerateOptions options) const {
  const auto fill = [&]<class T>(T GenerateOptions::* option, std::type_identity_t<T> ours) {
    if (options.*option == kModelDefault) options.*option = defaults.*option == kModelDefault ? ours : defaults.*option;
  };
  fill(&GenerateOptions::max_tokens, -1);
  fill(&GenerateOptions::temperature, 0.8);
  fill(&GenerateOptions::top_k, 40);
  fill(&GenerateOptions::top_p, 0.95);
  fill(&GenerateOptions::min_p, 0.05);
  fill(&GenerateOptions::repeat_penalty, 1);
  fill(&GenerateOptions::repeat_window, 64);
  if (options.stop.empty()) options.stop = defaults.stop;
  return options;
}

void GenerationSettings::check_supported(const GenerateOptions& options) const {
  std::vector<std::string> found = unsupported;
  if (options.temperature != 0) found.insert(found.end(), unsupported_sampling.begin(), unsupported_sampling.end());
  if (found.empty()) return;
  throw UserError(
      "the model's generation settings ask for {}, which Planish does not do; to generate without its settings, give "
      "--ignore-model-settings, or ignore_model_settings in a program",
      join(found));
}

}  // namespace planish::text
