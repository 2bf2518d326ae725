#include "import/models/adapters/changes.h"

#include <cmath>
#include <numeric>

#include "base/text.h"
#include "import/models/computed_tensor.h"
#include "import/models/hyperparameters.h"
#include "import/models/rows.h"
#include "import/models/terms/matrix_terms.h"
#include "import/models/terms/merging.h"
#include "import/models/terms/placing.h"
#include "io/tensors/conversion.h"

namespace planish::importer::models {
namespace {

using io::Cause;
using io::LazyTensor;
using io::TensorFile;

/// `model` with `tensors` in the place of those of the same names, or else after its own.
TensorFile with_tensors(const TensorFile& model, const std::vector<LazyTensor>& tensors) {
  TensorFile given;
  for (const LazyTensor& tensor : tensors) given.add(tensor);
  TensorFile result = model.without_tensors();
  result.declared_file_type = model.declared_file_type;
  for (const LazyTensor& tensor : model.tensors())
    result.add(given.find(tensor.name()) ? given.at(tensor.name()) : tensor);
  for (const LazyTensor& tensor : tensors) {
    if (!model.find(tensor.name())) result.add(tensor);
  }
  return result;
}

/// A matrix that some GGUF files have whole, and others in parts with these stems and numbers of rows.
struct FusedMatrix {
  std::string stem;
  std::vector<std::pair<std::string, std::int64_t>> parts;
  std::int64_t layer = -1;  ///< Or -1 for every layer.
};

/// The same tensors, with each that belongs to a `fused` matrix cut into its parts.
std::vector<LazyTensor> cut_apart(const std::vector<LazyTensor>& tensors, const FusedMatrix& fused) {
  const std::size_t axis = fused.stem.ends_with("_exps") ? 1 : 0;
  std::int64_t total = 0;
  for (const auto& part : fused.parts) total += part.second;
  std::vector<LazyTensor> result;
  for (const LazyTensor& tensor : tensors) {
    const bool has_rows = lists("*.weight *.bias *.lora_b", tensor.name());
    if (stem_of(tensor.name()) != fused.stem || (fused.layer >= 0 && layer_of(tensor.name()) != fused.layer) ||
        (has_rows && (tensor.shape().size() <= axis || tensor.shape()[axis] != total))) {
      result.push_back(tensor);
      continue;
    }
    std::int64_t first = 0;
    for (const auto& [stem, count] : fused.parts) {
      const Extents rows = row_range(std::exchange(first, first + count), count);
      result.push_back(with_stem(!has_rows   ? tensor
                                 : axis == 1 ? with_expert_rows(tensor, rows)
                                             : with_rows(tensor, rows),
                                 stem));
    }
  }
  return result;
}

/// The tensors of a model or of its adapter, with the matrices apart that the family's checkpoints have apart.
std::vector<LazyTensor> unfused(std::vector<LazyTensor> tensors, const TensorFile& model) {
  const Hyperparameters settings(model, 0);
  tensors = cut_apart(tensors, {"ffn_gate_up_exps",
                                {{"ffn_gate_exps", settings.expert_hidden}, {"ffn_up_exps", settings.expert_hidden}}});
  if (settings.family.folder.names.find("attn_q=") == std::string::npos) return tensors;
  for (std::int64_t layer = 0; layer < settings.layers; ++layer) {
    // A delta net has a matrix of this name too, which stays whole.
    const LazyTensor* fused = model.find(fmt::format("blk.{}.attn_qkv.weight", layer));
    if (!fused || fused->shape().empty() || !model.find(fmt::format("blk.{}.attn_output.weight", layer))) continue;
    const std::int64_t own = settings.windows[layer] > 0 ? settings.window_head_length : 0;
    const std::int64_t keys = settings.kv_heads[layer] * (own > 0 ? own : settings.key_length);
    const std::int64_t values = settings.kv_heads[layer] * (own > 0 ? own : settings.value_length);
    if (const std::int64_t queries = fused->shape()[0] - keys - values; queries > 0)
      tensors = cut_apart(tensors, {"attn_qkv", {{"attn_q", queries}, {"attn_k", keys}, {"attn_v", values}}, layer});
  }
  return tensors;
}

TensorFile unfused(const TensorFile& model) {
  TensorFile result = model.without_tensors();
  result.declared_file_type = model.declared_file_type;
  for (const LazyTensor& tensor : unfused(model.tensors(), model)) {
    // llama.cpp's quantiser writes this matrix of one row as a vector.
    const bool is_row = stem_of(tensor.name()) == "ffn_gate_inp_shexp" && tensor.shape().size() == 1;
    result.add(is_row ? reshaped(tensor, {1, tensor.shape()[0]}) : tensor);
  }
  return result;
}

[[noreturn]] void refuse_misfit(const io::Place& place, const TensorFile& model, const std::string& problem) {
  throw io::bad_file(Cause::wrong_shape, place, "{}; is {} the model that the adapter was trained on?", problem,
                     model.name);
}

/// Throws unless the model has `matrix` in this shape, or has it as the expert of that number.
void check_matrix(const TensorFile& model, const std::string& matrix, const Extents& shape, std::int64_t expert,
                  const io::Place& place) {
  const LazyTensor* weights = find_matrix(model, matrix);
  if (!weights) refuse_misfit(place, model, fmt::format("it adapts {}, which the model lacks", matrix));
  Extents own = weights->shape();
  if (expert >= 0 && (own.size() != 3 || expert >= own[0])) refuse_misfit(place, model, "the model has no such expert");
  if (expert >= 0) own.erase(own.begin());
  if (own != shape) {
    refuse_misfit(place, model,
                  fmt::format("it adapts a matrix [{}], but the model's is [{}]", join(shape, ","), join(own, ",")));
  }
}

/// Tables may have other rows, since an adapter can bring tokens of its own.
void check_replacement(const TensorFile& model, const LazyTensor& tensor, const io::Place& place) {
  const std::string& name = tensor.name();
  const LazyTensor* own = name == "output.weight" ? find_matrix(model, "output") : model.find(name);
  if (!own) refuse_misfit(place, model, fmt::format("it replaces {}, which the model lacks", name));
  Extents shape = own->shape();
  if (lists("token_embd output", stem_of(name)) && !shape.empty() && !tensor.shape().empty())
    shape[0] = tensor.shape()[0];
  if (shape != tensor.shape()) {
    refuse_misfit(
        place, model,
        fmt::format("it is [{}], but the model's is [{}]", join(tensor.shape(), ","), join(own->shape(), ",")));
  }
}

/// The scale and the order of a matrix that is replaced belonged to its quantised form.
TensorFile with_replacements(const TensorFile& model, const std::vector<LazyTensor>& tensors) {
  std::set<std::string> replaced;
  for (const LazyTensor& tensor : tensors) replaced.insert(tensor.name());
  TensorFile kept = model.without_tensors();
  kept.declared_file_type = model.declared_file_type;
  for (const LazyTensor& tensor : model.tensors()) {
    if (!replaced.contains(matrix_of(tensor.name()) + ".weight") || !undoes_quantization(model, tensor.name()))
      kept.add(tensor);
  }
  return with_tensors(kept, tensors);
}

std::vector<LazyTensor> peft_replacements(const TensorFile& model, const PeftAdapter& adapter, const CheckpointMap& map,
                                          const std::string& name) {
  std::vector<LazyTensor> tensors;
  bool is_table_a_copy = false;
  for (const LazyTensor& tensor : adapter.replacements) {
    for (const LazyTensor& part : map.parts_of(tensor)) {
      check_replacement(model, part, {name, tensor.name()});
      tensors.push_back(part);
      is_table_a_copy |= part.name() == "token_embd.weight" && adapter.copies.contains(tensor.name());
    }
  }
  if (is_table_a_copy && !model.find("output.weight") &&
      std::ranges::count(tensors, "output.weight", &LazyTensor::name) == 0)
    tensors.push_back(model.at("token_embd.weight").renamed("output.weight"));
  return tensors;
}

/// DoRA gives each row of `merged` its length from `magnitudes`.
LazyTensor dora_scale(const LazyTensor& magnitudes, const LazyTensor& merged) {
  return computed(magnitudes.name(), ElementType::f32, magnitudes.shape(), [=](HostTensor& result) {
    result = read_through(magnitudes);
    float* next = result.mutable_values<float>().data();
    const std::int64_t inputs = merged.shape().back();
    // A merged matrix comes in pieces of whole rows.
    merged.stream([&](io::Bytes piece) {
      const std::span values(reinterpret_cast<const float*>(piece.data()), piece.size() / sizeof(float));
      for (auto row = values.begin(); row != values.end(); row += inputs)
        *next++ /= static_cast<float>(std::sqrt(std::inner_product(row, row + inputs, row, 0.0)));
    });
  });
}

/// A checkpoint's own scale of each expert applies to the adapter's term too, whereas the graph adds that afterwards.
LazyTensor with_expert_scales(const LazyTensor& b, const TensorFile& model) {
  const std::string matrix = matrix_of(b.name());
  if (undoes_quantization(model, matrix + ".scale"))
    throw io::bad_file(Cause::unsupported, {model.name, matrix}, "these experts take no adapter in NVFP4 or FP8");
  const LazyTensor scales = io::cast(model.at(matrix + ".scale", {b.shape()[0]}), ElementType::f32);
  return computed(b.name(), ElementType::f32, b.shape(), [=](HostTensor& result) {
    result = read_through(b);
    const HostTensor factors = read_through(scales);
    const std::span<float> values = result.mutable_values<float>();
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] *= factors.values<float>()[i / (values.size() / factors.size())];
  });
}

/// Merges the terms that the graph would not apply.
TensorFile with_applicable_terms(const TensorFile& model) {
  std::set<std::string> merged;
  for (const LazyTensor& tensor : model.tensors()) {
    if (is_adapter_term(tensor.name()) && lists(kMatricesWithoutTerms, stem_of(tensor.name())))
      merged.insert(matrix_of(tensor.name()));
  }
  return with_merged_matrices(model, merged);
}

}  // namespace

TensorFile with_peft_adapter(const TensorFile& base, const PeftAdapter& adapter, const std::string& name) {
  const CheckpointMap map(base, name);
  TensorFile model = unfused(base);
  model = with_replacements(model, peft_replacements(model, adapter, map, name));
  PlacedTerms factors;
  PlacedTerms magnitudes;
  const bool swaps_stacks = adapter.takes_stacks_as_transposed && !map.format().has_transposed_stacks;
  for (const auto& [matrix, given] : adapter.updates) {
    const LowRankUpdate update = swaps_stacks && given.a.shape().size() == 3 ? transposed_stacks(given) : given;
    Extents shape = update.b.shape();
    shape.back() = update.a.shape().back();
    for (const MatrixPlace& place : map.places_of(matrix, shape)) {
      check_matrix(model, place.matrix, place.shape, place.expert, {name, matrix});
      factors.add(place, kLoraA, place.by_column(update.a));
      factors.add(place, kLoraB, place.by_row(update.b));
      if (update.magnitudes) magnitudes.add(place, kDoraScale, place.by_row(*update.magnitudes));
    }
  }
  std::vector<LazyTensor> terms = factors.finish(model);
  if (terms.empty() && adapter.replacements.empty())
    throw io::bad_file(Cause::unsupported, {name}, "the adapter changes nothing in the text part of the model");
  for (LazyTensor& term : terms) {
    const std::string scale = stem_of(term.name()) + ".scale=";
    if (!term.name().ends_with(kLoraB) || term.shape().size() != 3 ||
        map.format().whole_names.find(scale) == std::string::npos)
      continue;
    if (adapter.updates.begin()->second.magnitudes)
      throw io::bad_file(Cause::unsupported, {name}, "DoRA on experts with scales of their own cannot be applied");
    term = with_expert_scales(term, model);
  }
  model = with_tensors(model, terms);
  terms = magnitudes.finish(model);
  for (LazyTensor& term : terms) term = dora_scale(term, merged_matrix(model, matrix_of(term.name())));
  return with_applicable_terms(with_tensors(model, terms));
}

TensorFile with_gguf_adapter(const TensorFile& base, const TensorFile& adapter) {
  const io::Settings keys(adapter.metadata, adapter.name);
  if (keys.string("general.type", "model") != "adapter") keys.refuse("general.type", "adapter; this is a whole model");
  if (keys.string("adapter.type") != "lora") keys.refuse("adapter.type", "lora");
  const std::string architecture = io::Settings(base.metadata, base.name).string("general.architecture");
  if (keys.string("general.architecture") != architecture)
    keys.refuse("general.architecture", fmt::format("{}, as in {}", architecture, base.name));
  if (keys.has("adapter.alora.invocation_tokens"))
    keys.refuse("adapter.alora.invocation_tokens", "none, as an adapter that starts within a prompt cannot be applied");
  const double alpha = keys.number("adapter.lora.alpha", 0);
  const TensorFile model = unfused(base);
  std::vector<LazyTensor> tensors;
  for (const LazyTensor& tensor : adapter.tensors()) {
    const io::Place place{adapter.name, tensor.name()};
    if (tensor.name().ends_with("_norm.weight")) {
      check_replacement(model, tensor, place);
      tensors.push_back(tensor);
      continue;
    }
    if (!lists("*.weight.lora_a *.weight.lora_b", tensor.name()))
      throw io::bad_file(Cause::unknown_tensor, place, "LoRA has no use for it");
    const std::string matrix = matrix_of(matrix_of(tensor.name()));
    LazyTensor a = io::cast(adapter.at(matrix + ".weight.lora_a"), ElementType::f32, adapter.name);
    LazyTensor b = io::cast(adapter.at(matrix + ".weight.lora_b"), ElementType::f32, adapter.name);
    if (tensor.name() != a.name()) continue;
    const std::size_t axes = a.shape().size();
    // A table's first factor has a row for each token, and its second a row for each feature.
    if (matrix == "token_embd" && axes == 2 && b.shape().size() == 2) b = std::exchange(a, transposed(b));
    if (axes < 2 || axes > 3 || b.shape().size() != axes || a.byte_count() == 0 ||
        a.shape()[axes - 2] != b.shape().back() || (axes == 3 && a.shape()[0] != b.shape()[0]))
      throw io::bad_file(Cause::wrong_shape, place, "it and its lora_b are not two factors of one rank");
    Extents shape = b.shape();
    shape.back() = a.shape().back();
    check_matrix(find_matrix(model, matrix) ? model : base, matrix, shape, -1, place);
    tensors.push_back(a.renamed(matrix + std::string(kLoraA)));
    tensors.push_back(scaled_factor(b, alpha == 0 ? 1 : alpha / static_cast<double>(b.shape().back()))
                          .renamed(matrix + std::string(kLoraB)));
  }
  if (tensors.empty()) throw io::bad_file(Cause::malformed, {adapter.name}, "the adapter has no tensors");
  return with_applicable_terms(with_tensors(model, unfused(tensors, model)));
}

}  // namespace planish::importer::models
