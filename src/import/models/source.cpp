#include "import/models/source.h"

#include <cstring>
#include <filesystem>

#include "base/input_log.h"
#include "base/text.h"
#include "import/models/decoder.h"
#include "import/models/importers.h"
#include "import/models/rows.h"
#include "io/tensors/containers.h"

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

}  // namespace

LanguageSource::LanguageSource(const ModelSource& source, const io::ReadOptions& options) {
  const std::string& name = source.name;
  const InputLog inputs(InputLog::Purpose::identity);
  const auto keep = [&](ImportedModel model) {
    file_ = std::move(model.file);
    names_ = std::move(model.names);
    is_tied_ = model.is_tied;
  };
  if (!source.file.empty()) {
    file_ = io::open_tensors(source.file, options);
    if (!file_.container.starts_with("gg")) {
      throw UserError(
          "{}: this is {}; expected a language model: a GGUF or GGML file, or the folder that has config.json", name,
          file_.container);
    }
    if (!file_.container.starts_with("gguf")) keep(import_legacy(file_));
    identity_ = inputs.identity();
    return;
  }
  const Repository& repository = source.repository;
  if (repository("adapter_config.json")) {
    throw UserError(
        "{}: adapter_config.json describes a LoRA or other PEFT adapter, which cannot be applied; merge it into the "
        "weights with PEFT's merge_and_unload, or name a folder that has the base model alone",
        name);
  }
  const std::optional<std::string> config = repository("config.json");
  if (!config) throw UserError("{}: found no config.json; if it holds GGUF files, name one of them", name);
  keep(import_hugging_face(*config, repository, name));
  inputs.require_one_version();
  identity_ = inputs.identity();
}

graph::GraphPtr LanguageSource::graph(std::int64_t context) const {
  return build_decoder(distinct_tensors(), names_, Hyperparameters(file_, context));
}

io::TensorFile LanguageSource::distinct_tensors() const {
  const io::LazyTensor* output = is_tied_ ? file_.find("output.weight") : nullptr;
  if (!output) return file_;
  const io::LazyTensor& table = file_.at("token_embd.weight");
  if (output->dtype() != table.dtype() || output->shape() != table.shape()) return file_;
  const HostTensor embeddings = read_through(table);
  const std::byte* next = embeddings.buffer().bytes().data();
  bool is_copy = true;
  output->stream([&](io::Bytes piece) {
    is_copy = is_copy && std::memcmp(piece.data(), next, piece.size()) == 0;
    next += piece.size();
  });
  if (!is_copy) return file_;
  io::TensorFile distinct = file_.without_tensors();
  for (const io::LazyTensor& tensor : file_.tensors()) {
    if (&tensor != output) distinct.add(tensor);
  }
  return distinct;
}

io::TensorFile LanguageSource::for_gguf() const {
  io::TensorFile model = distinct_tensors();
  const Hyperparameters settings(file_, 0);
  build_decoder(model, names_, settings);  // A model that cannot be run is not written.
  if (!find_key(model.metadata, "general.name"))
    set_key(model.metadata, "general.name", {short_name(model.name, model.container == "hugging-face")});
  if (const std::vector<std::string>& ignored = settings.unfollowed_keys; !ignored.empty())
    model.notes.push_back(fmt::format("llama.cpp does not follow {}, so run this file with Planish", join(ignored)));
  return model;
}

std::string LanguageSource::attachment(std::int64_t context) const {
  io::TensorFile kept;
  for (const auto& entry : file_.metadata) {
    const std::string& key = entry.first;
    if (key == "general.architecture" || key.starts_with("general.sampling.") ||
        (key.starts_with("tokenizer.") && !key.starts_with("tokenizer.huggingface.")))
      kept.metadata.push_back(entry);
  }
  // A tokenizer that cannot work is refused now, and not by the library.
  const io::MetadataValue* kind = find_key(kept.metadata, "tokenizer.ggml.model");
  if (kind && kind->string() && !kind->string()->starts_with("no"))
    text::Vocabulary::read_strictly(kept.metadata, file_.name);
  const Hyperparameters model(file_, context);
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
