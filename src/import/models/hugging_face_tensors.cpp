#include "import/models/hugging_face_tensors.h"

#include "base/text.h"
#include "import/models/expert_stacks.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;

/// transformers drops a tensor that the configuration has no place for, which cannot be what the checkpoint meant.
void check_expected(const io::TensorFile& model, const TensorNames& names, const ExpectedTensors& expected) {
  for (const LazyTensor& tensor : model.tensors()) {
    const std::string stem = stem_of(tensor.name());
    if ((tensor.name().ends_with(".bias") && !lists(expected.biased, stem)) || lists(expected.absent, stem))
      names.refuse(model, tensor.name(), io::Cause::unknown_tensor, "the model has no use for it");
  }
  for (const std::string& stem : split(expected.present, ' ')) {
    if (!stem.empty()) names.at(model, fmt::format("blk.0.{}.weight", stem));
  }
  for (const auto& [name, is_present] : expected.in_layers) {
    if (is_present) names.at(model, name);
    if (!is_present && model.find(name))
      names.refuse(model, name, io::Cause::unknown_tensor, "the model has no use for it");
  }
  if (!expected.is_tied) names.at(model, "output.weight");
}

}  // namespace

TensorNames import_tensors(const io::TensorFile& weights, const ExpectedTensors& expected, io::TensorFile& model) {
  const std::string name = model.name;
  const io::Metadata metadata = model.metadata;
  const Family& family = find_family(io::Settings(metadata, name).string("general.architecture"), name);
  const io::Settings keys(metadata, name, fmt::format("{}.", family.architecture));
  TensorNames names(family.architecture, family.folder);
  names.deciding_keys = join(expected.deciding_keys);
  std::vector<LazyTensor> tensors;
  for (const LazyTensor& tensor : weights.tensors()) {
    if (names.is_needed(tensor.name())) tensors.push_back(names.adopt(tensor, name));
  }
  if (family.folder.restore) family.folder.restore(tensors);
  // Either of two tied tensors stands for both. If a checkpoint has both, each is used, as in transformers.
  const bool lacks_table = std::ranges::count(tensors, "token_embd.weight", &LazyTensor::name) == 0;
  for (const LazyTensor& tensor : tensors) {
    if (expected.is_tied && lacks_table && tensor.name() == "output.weight") {
      model.add(tensor.renamed("token_embd.weight"));
      continue;
    }
    const LazyTensor whole = names.in_gguf_layout(tensor, keys);
    const bool may_split = family.folder.split && whole.byte_count() > 0;
    for (const LazyTensor& part : may_split ? family.folder.split(whole, keys) : std::vector{whole}) {
      names.derive(part.name(), tensor.name());
      model.add(part);
    }
  }
  model = with_stacked_experts(model, names);
  check_expected(model, names, expected);
  names.at(model, "token_embd.weight", {keys.count("vocab_size"), keys.count("embedding_length")});
  return names;
}

}  // namespace planish::importer::models
