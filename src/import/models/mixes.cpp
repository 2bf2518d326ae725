// Which type each tensor of a converted model gets.
#include <array>

#include "base/text.h"
#include "base/usage.h"
#include "import/models/source.h"
#include "io/quant/quant.h"
#include "io/tensors/conversion.h"
#include "io/tensors/ggml_types.h"
#include "io/tensors/settings.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;
using io::TensorFile;
using enum ElementType;

struct Mix {
  std::string_view name;
  ElementType most;       ///< The type of most matrices.
  ElementType sensitive;  ///< The type of attn_v and ffn_down, whose errors cost the most.
  bool in_all_layers;     ///< If false, only the first and last eighths of the layers and each third between take that.
};

constexpr auto kMixes = std::to_array<Mix>({
    {"q3_k_s", q3_k, q3_k, true},
    {"q3_k_m", q3_k, q4_k, true},
    {"q3_k_l", q3_k, q5_k, true},
    {"q4_k_s", q4_k, q4_k, true},
    {"q4_k_m", q4_k, q6_k, false},
    {"q5_k_s", q5_k, q5_k, true},
    {"q5_k_m", q5_k, q6_k, false},
});

/// A matrix, or a stack of experts. Routers and the taps of convolutions are small and sensitive, and stay in f32.
bool is_weight_matrix(const LazyTensor& tensor) {
  const std::string stem = stem_of(tensor.name());
  return tensor.shape().size() == (stem.ends_with("_exps") ? 3U : 2U) && !tensor.name().ends_with(".bias") &&
         !lists("position_embd ffn_gate_inp* ssm_conv1d shortconv.conv", stem);
}

bool is_sensitive(const std::string& name, const Mix& mix, std::int64_t layers) {
  if (!lists("attn_v ffn_down*", stem_of(name))) return false;
  const std::int64_t layer = layer_of(name);
  return mix.in_all_layers || layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

/// A type of at least as many bits whose blocks divide the rows.
ElementType fitting(ElementType wanted, std::int64_t length) {
  if (length % info(wanted).block_length == 0) return wanted;
  if (length % info(q8_0).block_length != 0) return f16;
  switch (wanted) {
    case q4_k: return q5_0;
    case q5_k: return q5_1;
    case q6_k: return q8_0;
    default: return q4_0;
  }
}

TensorFile recast(const TensorFile& model, const std::function<ElementType(const LazyTensor& matrix)>& type_of) {
  TensorFile result = model.without_tensors();
  for (const LazyTensor& tensor : model.tensors())
    result.add(cast(tensor, is_weight_matrix(tensor) ? type_of(tensor) : f32, model.name));
  set_key(result.metadata, "general.quantization_version", io::MetadataValue::number(u32, 2U));
  return result;
}

void declare_type(TensorFile& model, std::string_view name) {
  constexpr std::uint32_t kMostFileTypes = 64;
  erase_key(model.metadata, io::kFileTypeKey);
  const std::optional<ElementType> dtype = parse_dtype(name);
  for (std::uint32_t code = 0; code < kMostFileTypes; ++code) {
    if (io::file_type_name(code) != name && (!dtype || dtype_for(io::kUniformFileTypes, code) != dtype)) continue;
    set_key(model.metadata, io::kFileTypeKey, io::MetadataValue::number(u32, code));
    model.declared_file_type = io::file_type_name(code);
  }
}

}  // namespace

std::vector<std::string_view> mix_names() {
  std::vector<std::string_view> names(kMixes.size());
  std::ranges::transform(kMixes, names.begin(), &Mix::name);
  return names;
}

std::vector<std::string_view> quantization_names() {
  std::vector<std::string_view> names;
  for (const ElementType dtype : io::quantization_targets()) names.push_back(name_of(dtype));
  std::ranges::copy(mix_names(), std::back_inserter(names));
  return names;
}

std::string parse_quantization(std::string_view text) {
  std::string name = lower_case(text);
  if (name.empty() || std::ranges::count(quantization_names(), name) > 0) return name;
  throw UsageError("{} takes one of {}, not '{}'", option_name("quantize"), join(quantization_names()), text);
}

TensorFile quantized(const TensorFile& model, std::string_view mix) {
  const auto* const named = std::ranges::find(kMixes, mix, &Mix::name);
  const ElementType plain = parse_dtype(mix).value_or(q8_0);
  const Mix rules = named != kMixes.end() ? *named : Mix{mix, plain, plain, true};
  const io::Settings keys(model.metadata, model.name);
  const std::string architecture = keys.string("general.architecture");
  const std::int64_t layers = keys.count(architecture + ".block_count");
  // Beside eight large experts, more bits for keys and values cost next to nothing.
  const bool has_few_experts = keys.count(architecture + ".expert_count", 0, 0) == 8;
  const std::string output = model.find("output.weight") ? "output.weight" : "token_embd.weight";
  std::int64_t widened = 0;
  TensorFile result = recast(model, [&](const LazyTensor& matrix) {
    ElementType wanted = is_sensitive(matrix.name(), rules, layers) ? rules.sensitive : rules.most;
    if (matrix.name() == output && rules.most != q8_0) wanted = q6_k;
    if (has_few_experts && lists("attn_k attn_v", stem_of(matrix.name()))) wanted = q8_0;
    const ElementType chosen = fitting(wanted, matrix.shape().back());
    widened += chosen != wanted ? 1 : 0;
    return chosen;
  });
  if (widened > 0)
    result.notes.push_back(fmt::format("gave another type to {} matrices whose rows are not whole blocks", widened));
  declare_type(result, mix);
  return result;
}

TensorFile with_floats(const TensorFile& model, std::optional<ElementType> dtype) {
  TensorFile result = recast(model, [&](const LazyTensor& matrix) { return dtype.value_or(matrix.dtype()); });
  declare_type(result, dtype || model.declared_file_type.empty() ? result.file_type() : model.declared_file_type);
  return result;
}

}  // namespace planish::importer::models
