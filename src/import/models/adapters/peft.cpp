#include "import/models/adapters/peft.h"

#include <cmath>

#include "base/file.h"
#include "base/text.h"
#include "import/models/computed_tensor.h"
#include "import/models/config_keys.h"
#include "import/models/family.h"
#include "import/models/importers.h"
#include "import/models/rows.h"
#include "io/tensors/conversion.h"
#include "ir/graph/reference.h"
#include "text/pattern.h"

namespace planish::importer::models {
namespace {

using io::Cause;
using io::LazyTensor;
using Json = nlohmann::json;

/// The keys that say where the adapter came from, how it was trained, or which layers it has, as its tensors do too.
constexpr std::string_view kHarmlessPeftKeys =
    "auto_mapping base_model_name_or_path revision inference_mode lora_dropout target_modules "
    "exclude_modules layers_to_transform layers_pattern fan_in_fan_out bias megatron_core qalora_group_size "
    "eva_config loftq_config corda_config astra_config lora_ga_config velora_config runtime_config unsloth_*";

/// The part of a module's name that PEFT adds each time that it wraps the module.
constexpr std::string_view kWrapped = ".base_layer";

/// A setting that the modules which match a pattern have their own value of. The first pattern in the file wins.
class PatternedSetting {
 public:
  /// `in_order` is the file again, since `keys` has sorted it.
  PatternedSetting(ConfigKeys& keys, const nlohmann::ordered_json& in_order, const std::string& key,
                   const std::string& patterns_key)
      : usual_(keys.positive_or_off(key, 8)) {
    ConfigKeys patterns = keys.nested(patterns_key);
    if (patterns.empty()) return;
    for (const auto& entry : in_order.at(patterns_key).items()) {
      const double value = patterns.positive_or_off(entry.key());
      try {
        own_.emplace_back(text::Pattern::untrusted_regex(R"(\A(?:.*\.)?(?:)" + entry.key() + R"()\z)"), value);
      } catch (const UserError& error) {
        keys.refuse(patterns_key, fmt::format("regular expressions: {}", error.what()));
      }
    }
  }

  double of(const std::string& module) const {
    const auto found = std::ranges::find_if(own_, [&](const auto& own) { return own.first.occurs_in(module); });
    return found == own_.end() ? usual_ : found->second;
  }

 private:
  double usual_;
  std::vector<std::pair<text::Pattern, double>> own_;
};

/// PEFT writes each of its features, and most of them are off.
Json without_unused_features(const Json& config) {
  Json used = Json::object();
  for (const auto& [key, value] : config.items()) {
    if (value != false && !(value.is_structured() && value.empty())) used[key] = value;
  }
  return used;
}

std::vector<std::string> names_under(ConfigKeys& keys, const std::string& key) {
  const Json& names = keys.value(key);
  if (names.is_null()) return {};
  if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string)) keys.refuse(key, "a list of names");
  return names.get<std::vector<std::string>>();
}

void check_variant(ConfigKeys& keys) {
  if (keys.text("peft_type", "LORA") != "LORA") keys.refuse("peft_type", "LORA, which covers rsLoRA and DoRA");
  keys.require("task_type", "CAUSAL_LM", "an adapter for another task");
  if (const Json& start = keys.value("init_lora_weights");
      start.is_string() && !lists("gaussian eva orthogonal", lower_case(start.get<std::string>()))) {
    keys.refuse("init_lora_weights",
                "a start that leaves the base's weights alone; have PEFT save the adapter as plain LoRA");
  }
  for (const char* key : {"lora_bias", "use_qalora", "alora_invocation_tokens", "layer_replication", "use_bdlora",
                          "trainable_token_indices", "arrow_config", "kasa_config", "monteclora_config"}) {
    if (!keys.value(key).is_null()) keys.refuse(key, "none of it, as only LoRA, rsLoRA and DoRA can be applied");
  }
}

std::string without_wrappers(std::string name) {
  for (std::size_t at = 0; (at = name.find(kWrapped)) != std::string::npos;) name.erase(at, kWrapped.size());
  return name;
}

/// Another view of an f32 tensor's elements, which are `strides` apart along the axes of `shape`.
LazyTensor restrided(const LazyTensor& tensor, const Extents& shape, const Extents& strides) {
  return computed(tensor.name(), ElementType::f32, shape, [=](HostTensor& result) {
    result = graph::gather_elements(shape, read_through(tensor), {0, strides});
  });
}

class PeftReader {
 public:
  PeftReader(const Json& config, const nlohmann::ordered_json& in_order, std::string adapter)
      : adapter_(std::move(adapter)),
        keys_(without_unused_features(config), adapter_, "", "adapter_config.json"),
        rank_(keys_, in_order, "r", "rank_pattern"),
        alpha_(keys_, in_order, "lora_alpha", "alpha_pattern"),
        is_rank_stabilized_(keys_.flag("use_rslora", false)),
        has_magnitudes_(keys_.flag("use_dora", false)),
        keeps_ties_(keys_.flag("ensure_weight_tying", false)),
        parameters_(names_under(keys_, "target_parameters")),
        saved_modules_(names_under(keys_, "modules_to_save")) {
    check_variant(keys_);
    result_.takes_stacks_as_transposed = release_of(keys_.text("peft_version", "")) < std::pair(0, 19);
    keys_.refuse_unread(kHarmlessPeftKeys);
  }

  PeftAdapter read(const io::TensorFile& tensors) {
    for (const LazyTensor& tensor : tensors.tensors()) sort(tensor);
    if (modules_.empty() && result_.replacements.empty())
      throw io::bad_file(Cause::malformed, {adapter_}, "the adapter has no tensors");
    for (const auto& [module, parts] : modules_) add_update(module, parts);
    return result_;
  }

 private:
  using Parts = std::map<std::string, LazyTensor>;  ///< By PEFT's name for the part, such as "lora_A".

  void sort(const LazyTensor& tensor) {
    constexpr std::string_view kRoot = "base_model.model.";
    const std::string name = tensor.name().substr(tensor.name().starts_with(kRoot) ? kRoot.size() : 0);
    if (!is_float(tensor.dtype()) || tensor.byte_count() == 0) refuse(tensor, "floats");
    const std::size_t at = name.find(".lora_");
    if (at == std::string::npos) {
      const std::string own = without_wrappers(name);
      result_.replacements.push_back(tensor.renamed(own));
      const std::string module = own.substr(0, own.rfind('.'));
      if (!keeps_ties_ && std::ranges::any_of(saved_modules_, [&](const auto& end) { return module.ends_with(end); }))
        result_.copies.insert(own);
      return;
    }
    std::string part = name.substr(at + 1);
    if (part.ends_with(".weight")) part.resize(part.rfind('.'));
    if (!lists("lora_A lora_B lora_embedding_A lora_embedding_B lora_magnitude_vector", part) ||
        !modules_[name.substr(0, at)].emplace(part, tensor).second)
      throw io::bad_file(Cause::unknown_tensor, {adapter_, tensor.name()}, "LoRA has no use for it");
  }

  [[noreturn]] void refuse(const LazyTensor& tensor, std::string_view expected) const {
    throw io::bad_file(Cause::wrong_shape, {adapter_, tensor.name()}, "it is {}; expected {}",
                       describe(tensor.dtype(), tensor.shape()), expected);
  }

  LazyTensor part(const std::string& module, const Parts& parts, const std::string& name, std::size_t rank) const {
    const auto found = parts.find(name);
    if (found == parts.end())
      throw io::bad_file(Cause::unknown_tensor, {adapter_, module + "." + name}, "it is missing");
    if (found->second.shape().size() != rank) refuse(found->second, rank == 1 ? "a vector" : "a matrix");
    return io::cast(found->second, ElementType::f32, adapter_);
  }

  /// The parameter of target_parameters that a wrapper is for, or an empty string if it is for a whole module. Wrappers
  /// nest in the order in which the module declares its parameters, and experts declare their down projection last.
  std::string parameter_of(const std::string& wrapper) const {
    const std::string module = without_wrappers(wrapper);
    std::set<std::pair<bool, std::string>> outermost_first;
    for (const std::string& target : parameters_) {
      const std::string leaf = target.substr(target.rfind('.') + 1);
      if (fmt::format(".{}.{}", module, leaf).ends_with("." + target) &&
          (target != leaf || (leaf != "weight") == module.ends_with("experts")))
        outermost_first.emplace(!leaf.starts_with("down"), leaf);
    }
    const std::size_t depth = (wrapper.size() - module.size()) / kWrapped.size();
    if (outermost_first.empty() && depth == 0) return {};
    if (depth >= outermost_first.size() || outermost_first.size() > 2)
      throw io::bad_file(Cause::unknown_tensor, {adapter_, wrapper}, "target_parameters does not say what it adapts");
    return module + "." + std::next(outermost_first.begin(), static_cast<std::ptrdiff_t>(depth))->second;
  }

  void add_update(const std::string& module, const Parts& parts) {
    const bool is_table = parts.contains("lora_embedding_A") || parts.contains("lora_embedding_B");
    const std::string stem = is_table ? "lora_embedding_" : "lora_";
    const std::string parameter = parameter_of(module);
    const bool is_stack = !parameter.empty() && !parameter.ends_with(".weight");
    const std::string& key = parameter.empty() ? module : parameter;
    const auto rank = static_cast<std::int64_t>(std::min(rank_.of(key), 0x1p31));
    const LazyTensor a = part(module, parts, stem + "A", 2);
    const LazyTensor b = part(module, parts, stem + "B", 2);
    const std::int64_t rows = a.shape()[0];
    if (rank < 1 || (is_stack ? rows % rank != 0 : rows != rank))
      refuse(a, fmt::format("{} rows{}, the rank that adapter_config.json gives", rank,
                            is_stack ? " for each expert" : ""));
    if (b.shape()[1] != rows) refuse(b, fmt::format("{} columns, as {}A has rows", rows, stem));
    const double scale = alpha_.of(key) / (is_rank_stabilized_ ? std::sqrt(rank) : static_cast<double>(rank));
    LowRankUpdate update{a, scaled_factor(b, scale)};
    if (is_table) update = {transposed(update.b), transposed(update.a)};
    if (is_stack) {
      // The rows of A are by expert and then by rank, and the columns of B the other way round.
      const std::int64_t experts = rows / rank;
      const std::int64_t inputs = a.shape()[1];
      update = {reshaped(a, {experts, rank, inputs}),
                restrided(update.b, {experts, b.shape()[0], rank}, {1, rows, experts})};
    }
    if (has_magnitudes_) {
      if (is_table) throw io::bad_file(Cause::unsupported, {adapter_, module}, "DoRA on embeddings cannot be applied");
      update.magnitudes = part(module, parts, "lora_magnitude_vector", 1);
      if (update.magnitudes->shape()[0] != b.shape()[0]) refuse(*update.magnitudes, "a number for each row of lora_B");
    }
    if (parts.size() != (has_magnitudes_ ? 3U : 2U))
      throw io::bad_file(Cause::unknown_tensor, {adapter_, module},
                         "it has parts that adapter_config.json has no use for");
    result_.updates.emplace(parameter.empty() ? module + ".weight" : parameter, update);
  }

  std::string adapter_;
  ConfigKeys keys_;
  PatternedSetting rank_;
  PatternedSetting alpha_;
  bool is_rank_stabilized_;
  bool has_magnitudes_;
  bool keeps_ties_;
  std::vector<std::string> parameters_;
  std::vector<std::string> saved_modules_;
  std::map<std::string, Parts> modules_;
  PeftAdapter result_;
};

}  // namespace

LazyTensor scaled_factor(const LazyTensor& factor, double scale) {
  return transformed(io::cast(factor, ElementType::f32), ElementType::f32, [scale](io::Bytes in, std::byte* out) {
    const std::span values(reinterpret_cast<const float*>(in.data()), in.size() / sizeof(float));
    std::ranges::transform(values, reinterpret_cast<float*>(out),
                           [&](float x) { return static_cast<float>(x * scale); });
  });
}

LowRankUpdate transposed_stacks(const LowRankUpdate& update) {
  const auto swapped = [](const LazyTensor& stack) {
    const Extents& shape = stack.shape();
    return restrided(stack, {shape[0], shape[2], shape[1]}, {shape[1] * shape[2], 1, shape[2]});
  };
  return {swapped(update.b), swapped(update.a), update.magnitudes};
}

PeftAdapter read_peft(const std::string& config, const io::TensorFile& tensors, const std::string& adapter) {
  const Json checked = read_json(config);
  const Buffer file = map_file(config);
  const text::SearchReserve reserve;
  return PeftReader(checked, nlohmann::ordered_json::parse(io::as_text(file.bytes())), adapter).read(tensors);
}

}  // namespace planish::importer::models
