#pragma once

#include "import/model_source.h"
#include "import/models/importers.h"
#include "io/tensors/formats.h"
#include "ir/graph/graph.h"

namespace planish::importer::models {

/// A language model with GGUF's keys and names, wherever it came from. Opening one reads no weights.
class LanguageSource {
 public:
  /// Throws Error unless `source` is a language model, and `adapter` is empty or names an adapter for it.
  explicit LanguageSource(const ModelSource& source, const std::string& adapter = {},
                          const io::ReadOptions& options = {});

  const io::TensorFile& file() const { return model_.file; }
  /// What the checkpoint calls one of the file's tensors.
  std::string own_name(const io::LazyTensor& tensor) const;
  /// From now on, calls `notify` with a tensor's place in the file each time that all of it has been read.
  void after_each_read(const std::function<void(std::size_t)>& notify);
  /// Changes whenever one of the model's files does, or an argument. Empty for a pipe, and once tensors are replaced.
  std::string identity(std::int64_t context, std::string_view mix) const {
    return identity_.empty() ? "" : fmt::format("{}\n{} {}", identity_, context, mix);
  }

  /// Puts the tensors of `weights` in place of the model's of the same names, and returns those that have other names.
  io::TensorFile replace(const io::TensorFile& weights);
  /// Makes this the model that `convert` would write for `mix`, which comes from `parse_quantization`. Each tensor is
  /// quantised when it is first read, and is then kept in memory. An adapter stays apart, in f32. Throws Error for a
  /// model that cannot be run.
  void quantize(std::string_view mix, std::int64_t context);
  /// The keys that decide what the model computes, and its tensors' names, types and shapes.
  std::string structure() const;

  /// Each throws Error for a model that cannot be run. A `context` of 0 is the model's own.
  graph::GraphPtr graph(std::int64_t context) const;
  /// What a library needs for text: a GGUF file with no tensors.
  std::string attachment(std::int64_t context) const;
  /// The model as a GGUF file should hold it, with any adapter merged. Its notes say where llama.cpp would run it
  /// differently.
  io::TensorFile for_gguf() const;

 private:
  /// Without an output layer that only repeats the embeddings. Finding that out reads both.
  io::TensorFile distinct_tensors() const;

  ImportedModel model_;
  std::string identity_;
};

/// `mix` is a type, or a mix of them such as "q4_k_m". As llama.cpp does, it spends more bits where they matter most.
io::TensorFile quantized(const io::TensorFile& model, std::string_view mix);
/// Matrices take `dtype`, or keep their type. Whatever llama.cpp needs in f32 becomes f32.
io::TensorFile with_floats(const io::TensorFile& model, std::optional<ElementType> dtype);
/// The names that `quantized` takes, beyond those of types.
std::vector<std::string_view> mix_names();
/// All the names that `quantized` takes: the types, and then the mixes.
std::vector<std::string_view> quantization_names();
/// The value of the option `quantize` in lower case. Throws UsageError unless it is empty or one of those names.
std::string parse_quantization(std::string_view text);

}  // namespace planish::importer::models
