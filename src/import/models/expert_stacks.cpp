#include "import/models/expert_stacks.h"

#include <set>

#include "import/models/rows.h"
#include "io/tensors/conversion.h"

namespace planish::importer::models {

using io::LazyTensor;

io::TensorFile with_stacked_experts(const io::TensorFile& model, TensorNames& names) {
  const io::Settings keys(model.metadata, model.name);
  std::map<std::string, LazyTensor> stacks;  // By the name of the first expert's matrix.
  std::set<std::string> taken;
  for (const LazyTensor& first : model.tensors()) {
    const std::string stem = stem_of(first.name());
    if (!lists("ffn_gate.0 ffn_up.0 ffn_down.0", stem) || !first.name().ends_with(".weight")) continue;
    const std::int64_t count = keys.count(keys.string("general.architecture") + ".expert_count", 0, 0);
    if (count == 0 || first.shape().size() != 2) continue;  // The graph refuses it by name.
    const std::string matrix = stem.substr(0, stem.find('.'));
    std::vector<LazyTensor> parts;
    for (std::int64_t expert = 0; expert < count; ++expert) {
      parts.push_back(names.at(model, with_stem(first, fmt::format("{}.{}", matrix, expert)).name(), first.shape()));
      taken.insert(parts.back().name());
    }
    // Only f32 holds the numbers of several types.
    if (std::ranges::count(parts, first.dtype(), &LazyTensor::dtype) != count) {
      for (LazyTensor& part : parts) part = io::cast(part, ElementType::f32, model.name);
    }
    const LazyTensor stack =
        with_stem(reshaped(stacked(parts), {count, first.shape()[0], first.shape()[1]}), matrix + "_exps");
    names.derive(stack.name(), first.name());
    stacks.emplace(first.name(), stack);
  }
  if (stacks.empty()) return model;
  io::TensorFile result = model.without_tensors();
  result.declared_file_type = model.declared_file_type;
  for (const LazyTensor& tensor : model.tensors()) {
    if (const auto stack = stacks.find(tensor.name()); stack != stacks.end()) result.add(stack->second);
    if (!taken.contains(tensor.name())) result.add(tensor);
  }
  return result;
}

}  // namespace planish::importer::models
