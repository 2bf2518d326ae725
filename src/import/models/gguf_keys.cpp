#include "import/models/gguf_keys.h"

#include <cmath>

#include "import/models/family.h"

namespace planish::importer::models {
namespace {

/// The tokenizer's keys, which have their own reader, and notes on where a file came from.
constexpr std::string_view kHarmlessFileKeys =
    "general.* tokenizer.* split.* quantize.* imatrix.* training.* mradermacher.* unsloth.*";

constexpr std::string_view kHarmlessModelKeys =
    // Shared code reads these for some architectures, and llama.cpp ignores them in the others.
    "vocab_size attention.layer_norm_epsilon attention.layer_norm_rms_epsilon attention.sliding_window "
    "attention.sliding_window_pattern attention.scale rope.dimension_count rope.freq_base rope.scale_linear "
    "rope.scaling.type rope.scaling.factor rope.scaling.attn_factor "
    "rope.scaling.original_context_length rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow "
    "rope.scaling.yarn_attn_factor rope.scaling.yarn_ext_factor rope.scaling.yarn_log_multiplier "
    "rope.scaling.yarn_truncate "
    // llama.cpp ignores these in all of our architectures, or uses them for embeddings and not for logits.
    "logit_scale residual_scale embedding_scale rope.dimension_sections rope.scaling.finetuned tensor_data_layout "
    "expert_feed_forward_length expert_gating_func pooling_type classifier.* embedding_length_out "
    // A legacy header has it, but the tensors say what the length is.
    "feed_forward_multiple";

}  // namespace

bool GgufKeys::is_array(std::string_view key) const {
  const io::MetadataValue* value = find_key(file_.metadata, prefix_ + std::string(key));
  return value && value->numbers() && value->numbers()->rank() > 0;
}

double GgufKeys::positive(std::string_view key, double otherwise) {
  const double value = number(key, otherwise);
  if (value <= 0) refuse(key, "a positive number");
  return value;
}

double GgufKeys::non_negative(std::string_view key, std::optional<double> otherwise) {
  const double value = number(key, otherwise);
  if (value < 0) refuse(key, "a number that is not negative");
  return value;
}

Extents GgufKeys::layer_counts(std::string_view key, std::int64_t layers, std::optional<std::int64_t> otherwise,
                               std::int64_t least) {
  if (!is_array(key)) return Extents(layers, count(key, otherwise, least));
  const std::vector<double> values = numbers(key);
  const auto is_count = [&](double value) {
    return value >= static_cast<double>(least) && value <= INT32_MAX && value == std::floor(value);
  };
  if (std::ssize(values) != layers || !std::ranges::all_of(values, is_count))
    refuse(key, fmt::format("a whole number from {} up for each of the {} layers", least, layers));
  return {values.begin(), values.end()};
}

void GgufKeys::require(std::string_view key, std::int64_t only, std::string_view feature) {
  if (lists(own_keys_, key)) return;
  const std::vector<double> values = numbers(key);
  if (std::ranges::count(values, static_cast<double>(only)) != std::ssize(values))
    refuse(key, fmt::format("{}, as {} cannot be run", only, feature));
}

void GgufKeys::refuse_unread() const {
  std::vector<std::string> unknown;
  for (const auto& entry : file_.metadata) {
    const std::string_view key = entry.first;
    if (key.starts_with(prefix_)) {
      const std::string_view own = key.substr(prefix_.size());
      const auto has_key = [&](const Family& family) { return lists(family.gguf_keys, own); };
      if (read_.contains(own) || lists(kHarmlessModelKeys, own) || std::ranges::any_of(families(), has_key)) continue;
    } else if (lists(kHarmlessFileKeys, key) ||
               std::ranges::count(families(), key.substr(0, key.find('.')), &Family::architecture) > 0) {
      continue;
    }
    unknown.emplace_back(key);
  }
  refuse_unknown_keys(unknown, file_.name);
}

void KeyWriter::set(std::string_view key, io::MetadataValue value) const {
  set_key(model_.metadata, full(key), std::move(value));
}

void KeyWriter::real(std::string_view key, double value) const {
  set(key, io::MetadataValue::number(ElementType::f32, static_cast<float>(value)));
}

void KeyWriter::count(std::string_view key, std::int64_t value) const {
  set(key, io::MetadataValue::number(ElementType::u32, static_cast<std::uint32_t>(value)));
}

void KeyWriter::flag(std::string_view key, bool value) const {
  set(key, io::MetadataValue::number(ElementType::boolean, value ? '\1' : '\0'));
}

void KeyWriter::counts(std::string_view key, const Extents& values) const {
  const std::vector<std::int32_t> narrow(values.begin(), values.end());
  set(key, {HostTensor::of(ElementType::i32, {std::ssize(values)}, narrow)});
}

void KeyWriter::flags(std::string_view key, const std::vector<char>& values) const {
  set(key, {HostTensor::of(ElementType::boolean, {std::ssize(values)}, values)});
}

void KeyWriter::tensor(const std::string& name, const std::vector<float>& values) const {
  model_.add({name, HostTensor::of(ElementType::f32, {std::ssize(values)}, values)});
}

}  // namespace planish::importer::models
