#include "import/models/source.h"

#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/input_log.h"
#include "base/text.h"
#include "import/models/adapters/adapter.h"
#include "import/models/cast_once.h"
#include "import/models/decoder.h"
#include "import/models/expert_stacks.h"
#include "import/models/quantized/into_model.h"
#include "import/models/rows.h"
#include "import/models/terms/matrix_terms.h"
#include "import/models/terms/merging.h"
#include "io/tensors/containers.h"
#include "ir/graph/named_weights.h"
#include "text/vocabulary.h"

namespace planish::importer::models {
namespace {

namespace fs = std::filesystem;

/// The last part of a path or of a name on the hub, without a file's extension or a revision.
std::string short_name(const std::string& source, bool is_folder) {
  fs::path path = source.starts_with(kHubPrefix) ? fs::path(source.substr(0, source.find('@')))
                                                 : fs::absolute(source).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return is_folder ? path.filename() : path.stem();
}

ImportedModel import_file(const ModelSource& source, const io::ReadOptions& options) {
  const io::TensorFile file = io::open_tensors(source.file, options);
  if (file.container.starts_with("gguf")) {
    TensorNames unchanged;
    return {with_stacked_experts(file, unchanged)};
  }
  if (file.container.starts_with("gg")) return import_legacy(file);
  throw io::bad_file(io::Cause::unknown_file_type, {source.name},
                     "this is {}; expected a language model: a GGUF or GGML file, or the folder that has config.json",
                     file.container);
}

/// The same numbers without what GGUF cannot say, bar the types that `io::convert_for` widens.
io::TensorFile in_gguf_terms(const io::TensorFile& model) { return with_gguf_blocks(with_merged_terms(model)); }

}  // namespace

LanguageSource::LanguageSource(const ModelSource& source, const std::string& adapter,
                               const io::ReadOptions& options) try {
  const InputLog inputs(InputLog::Purpose::identity);
  model_ = source.file.empty() ? import_hugging_face(source.repository, source.name) : import_file(source, options);
  if (!adapter.empty()) apply_adapter(adapter, model_);
  if (source.file.empty()) inputs.require_one_version();
  identity_ = inputs.identity();
} catch (const nlohmann::json::exception& error) {
  throw io::bad_file(io::Cause::malformed, {source.name}, "a JSON file is not as transformers writes it: {}",
                     error.what());
}

std::string LanguageSource::own_name(const io::LazyTensor& tensor) const {
  const std::string& name = tensor.name();
  return is_adapter_term(name) || name.ends_with(kInputOrder) ? name : model_.names.own(name);
}

void LanguageSource::after_each_read(const std::function<void(std::size_t)>& notify) {
  io::TensorFile watched = file().without_tensors();
  watched.declared_file_type = file().declared_file_type;
  for (const io::LazyTensor& tensor : file().tensors()) {
    const auto produce = [tensor, notify, place = watched.tensors().size()](const io::Sink& sink) {
      tensor.stream(sink);
      notify(place);
    };
    watched.add({io::Place{watched.name, tensor.name()}, tensor.dtype(), tensor.shape(), produce});
  }
  model_.file = std::move(watched);
}

io::TensorFile LanguageSource::replace(const io::TensorFile& weights) {
  // An output layer that repeats the embeddings follows them, unless it is given too.
  const io::TensorFile own = weights.find("output.weight") ? file() : distinct_tensors();
  model_.file = own.without_tensors();
  for (const io::LazyTensor& tensor : own.tensors()) {
    const io::LazyTensor* given = weights.find(tensor.name());
    // Floats in the place of a quantised matrix are the whole matrix, with its columns in their own order.
    const io::LazyTensor* matrix = weights.find(matrix_of(tensor.name()) + ".weight");
    if (!given && matrix && is_float(matrix->dtype()) && undoes_quantization(own, tensor.name())) continue;
    if (!given) {
      model_.file.add(tensor);
    } else if (given->shape() == tensor.shape() && (is_float(given->dtype()) || is_quantized(given->dtype()))) {
      model_.file.add(*given);  // Each tensor of a language model may have a type of its own.
    } else {
      const graph::NamedWeight expected{tensor.name(), tensor.dtype(), tensor.shape()};
      model_.file.add({tensor.name(), expected.accept(given->load())});
    }
  }
  identity_.clear();
  io::TensorFile others = weights.without_tensors();
  for (const io::LazyTensor& tensor : weights.tensors()) {
    if (!own.find(tensor.name())) others.add(tensor);
  }
  return others;
}

void LanguageSource::quantize(std::string_view mix, std::int64_t context) {
  const io::TensorFile distinct = distinct_tensors();
  // Building the graph now reports a faulty tensor with the type that its file has.
  build_decoder(model_.names, Hyperparameters(distinct, context));
  io::TensorFile base = distinct.without_tensors();
  for (const io::LazyTensor& tensor : distinct.tensors()) {
    if (!is_adapter_term(tensor.name())) base.add(tensor);
  }
  base = in_gguf_terms(base);
  const io::TensorFile converted = quantized(base, mix);
  model_.file = converted.without_tensors();
  for (const io::LazyTensor& tensor : base.tensors())
    model_.file.add(cast_once(tensor, converted.at(tensor.name()).dtype(), distinct.name));
  for (const io::LazyTensor& tensor : distinct.tensors()) {
    if (is_adapter_term(tensor.name())) model_.file.add(tensor);
  }
  model_.is_tied = false;  // An output layer that is still there differs from the embeddings.
}

std::string LanguageSource::structure() const {
  std::set<std::string> lines;
  for (const auto& [key, value] : file().metadata) {
    if (key == "general.architecture" || !(key.starts_with("general.") || key.starts_with("tokenizer.")))
      lines.insert(key + " " + value.to_json());
  }
  for (const io::LazyTensor& tensor : file().tensors()) {
    lines.insert(tensor.name() + " " + describe(tensor.dtype(), tensor.shape()));
    // RoPE's factors become constants of the graph, not weights.
    if (holds_rope_factors(tensor.name())) lines.insert(tensor.name() + " " + graph::hash_of(tensor.load()));
  }
  return join(lines, "\n");
}

graph::GraphPtr LanguageSource::graph(std::int64_t context) const {
  const io::TensorFile distinct = distinct_tensors();
  return build_decoder(model_.names, Hyperparameters(distinct, context));
}

io::TensorFile LanguageSource::distinct_tensors() const {
  const io::LazyTensor* output = model_.is_tied ? file().find("output.weight") : nullptr;
  if (!output) return file();
  const io::LazyTensor& table = file().at("token_embd.weight");
  if (output->dtype() != table.dtype() || output->shape() != table.shape()) return file();
  const HostTensor embeddings = read_through(table);
  const std::byte* next = embeddings.buffer().bytes().data();
  bool is_copy = true;
  output->stream([&](io::Bytes piece) {
    is_copy = is_copy && std::memcmp(piece.data(), next, piece.size()) == 0;
    next += piece.size();
  });
  if (!is_copy) return file();
  io::TensorFile distinct = file().without_tensors();
  for (const io::LazyTensor& tensor : file().tensors()) {
    if (&tensor != output) distinct.add(tensor);
  }
  return distinct;
}

io::TensorFile LanguageSource::for_gguf() const {
  io::TensorFile model = distinct_tensors();
  const Hyperparameters settings(model, 0);
  build_decoder(model_.names, settings);  // A model that cannot be run is not written.
  if (!find_key(model.metadata, "general.name"))
    set_key(model.metadata, "general.name", {short_name(model.name, model.container == "hugging-face")});
  if (const std::vector<std::string>& ignored = settings.unfollowed_keys; !ignored.empty())
    model.notes.push_back(fmt::format("llama.cpp does not follow {}, so run this file with Planish", join(ignored)));
  return in_gguf_terms(model);
}

std::string LanguageSource::attachment(std::int64_t context) const {
  io::TensorFile kept;
  for (const auto& entry : file().metadata) {
    const std::string& key = entry.first;
    if (key == "general.architecture" || key.starts_with("general.sampling.") ||
        (key.starts_with("tokenizer.") && !key.starts_with("tokenizer.huggingface.")))
      kept.metadata.push_back(entry);
  }
  // A tokenizer that cannot work is refused now, and not by the library.
  const io::MetadataValue* kind = find_key(kept.metadata, "tokenizer.ggml.model");
  if (kind && kind->string() && !kind->string()->starts_with("no"))
    text::Vocabulary::read_strictly(kept.metadata, file().name);
  const Hyperparameters model(file(), context);
  const auto keep_count = [&](std::string_view key, std::int64_t count) {
    set_key(kept.metadata, key, io::MetadataValue::number(ElementType::i64, count));
  };
  keep_count("planish.context_length", model.context);
  if (const layers::RopeFrequencies& rope = model.rope; rope.longest_unscaled > 0)
    keep_count(rope.dynamic_factor > 0 ? "planish.dynamic_rope_beyond" : "planish.long_rope_beyond",
               rope.longest_unscaled);
  std::string bytes;
  write_tensors([&](io::Bytes piece) { bytes += io::as_text(piece); }, io::Format::gguf, kept);
  return bytes;
}

}  // namespace planish::importer::models
