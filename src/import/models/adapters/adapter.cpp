#include "import/models/adapters/adapter.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/usage.h"
#include "import/models/adapters/changes.h"
#include "import/models/config_keys.h"
#include "import/models/hyperparameters.h"
#include "io/tensors/formats.h"

namespace planish::importer::models {
namespace {

constexpr const char* kAdapterConfig = "adapter_config.json";

bool has_vocabulary(const Repository& repository) {
  return repository("tokenizer.json") || repository("tokenizer.model") || repository("merges.txt");
}

bool has_text_files(const Repository& repository) {
  return has_vocabulary(repository) || repository("tokenizer_config.json") || repository("chat_template.jinja") ||
         repository("generation_config.json");
}

/// The adapter's files of text settings, or else the base's. The files of a vocabulary all come from one of them.
Repository text_files(const Repository& adapter, const Repository& base) {
  return [adapter, base, has_own = has_vocabulary(adapter)](const std::string& file) {
    const std::optional<std::string> own = adapter(file);
    return own || (has_own && file != "generation_config.json") ? own : base(file);
  };
}

void claim_for_adapter(ImportedModel& model, const std::string& name) {
  if (!model.adapter.empty()) {
    throw UserError("{} has an adapter already, so {} cannot be applied too; merge the first with `planish convert`",
                    model.adapter, name);
  }
  model.adapter = name;
}

/// Gives the model the adapter's tokenizer if `takes_text` is set, or if the adapter has brought tokens of its own.
void apply_peft(const Repository& repository, const io::TensorFile& tensors, const std::string& name, bool takes_text,
                ImportedModel& model) {
  const std::optional<std::string> config = repository(kAdapterConfig);
  if (!config)
    throw io::bad_file(io::Cause::missing_file, {name}, "found no {} beside it, which gives its scale", kAdapterConfig);
  claim_for_adapter(model, name);
  const std::int64_t before = model.file.at("token_embd.weight", {-1, -1}).shape()[0];
  model.file = with_peft_adapter(model.file, read_peft(*config, tensors, name), name);
  const std::int64_t size = model.file.at("token_embd.weight").shape()[0];
  if (size != before && !model.folder) {
    throw io::bad_file(io::Cause::unsupported, {name},
                       "the adapter has {} tokens and {} has {}; apply it to the model's Hugging Face folder", size,
                       model.file.name, before);
  }
  if (size == before && !(takes_text && has_text_files(repository))) return;
  std::erase_if(model.file.metadata,
                [](const auto& entry) { return lists("tokenizer.* general.sampling.*", entry.first); });
  KeyWriter(model.file, io::Settings(model.file.metadata, name).string("general.architecture"))
      .count("vocab_size", size);
  import_tokenizer(text_files(repository, model.folder), read_json(model.folder("config.json")), size,
                   model.file.metadata);
}

io::TensorFile open_adapter_weights(const Repository& repository, const std::string& name) {
  if (std::optional<io::TensorFile> tensors =
          open_checkpoint(repository, {"adapter_model.safetensors", "adapter_model.bin"}))
    return *tensors;
  throw io::bad_file(
      io::Cause::missing_file, {name},
      "found neither adapter_model.safetensors nor adapter_model.bin; if the adapter is a GGUF file, name that file");
}

/// The base as `find_model` takes it. A path counts from the working folder, as in PEFT, or else from the adapter's.
std::string name_of_base(const Repository& repository, const std::string& name) {
  const std::optional<std::string> path = repository(kAdapterConfig);
  ConfigKeys keys(read_json(path), name, "", kAdapterConfig);
  const std::string base = keys.text("base_model_name_or_path", "");
  std::error_code absent;
  if (!base.empty() && !name.starts_with(kHubPrefix)) {
    for (const std::filesystem::path& folder : {std::filesystem::path(base), std::filesystem::path(name) / base}) {
      if (std::filesystem::is_directory(folder, absent)) return folder;
    }
  }
  if (base.empty() || lists("/* .* ~*", base) || std::ranges::count(base, '/') != 1 ||
      base.find('@') != std::string::npos) {
    keys.refuse("base_model_name_or_path",
                fmt::format("a folder or a name on the hub; or name the base as the model, and this as {}",
                            option_name("lora")));
  }
  std::string revision = keys.text("revision", "");
  for (std::size_t at = 0; (at = revision.find('/')) != std::string::npos;) revision.replace(at, 1, "%2F");
  return fmt::format("{}{}{}{}", kHubPrefix, base, revision.empty() ? "" : "@", revision);
}

}  // namespace

void apply_adapter(const std::string& name, ImportedModel& model) {
  const ModelSource source = find_model(name, {.is_language_model = true});
  if (source.file.empty()) {
    apply_peft(source.repository, open_adapter_weights(source.repository, name), name, false, model);
    return;
  }
  const io::TensorFile tensors = io::open_tensors(source.file);
  if (tensors.container.starts_with("gguf")) {
    claim_for_adapter(model, name);
    model.file = with_gguf_adapter(model.file, tensors);
    return;
  }
  if (tensors.container.starts_with("gg"))
    throw io::bad_file(io::Cause::unsupported, {name}, "this is {}; expected an adapter in GGUF, or PEFT's",
                       tensors.container);
  const Repository beside = [&](const std::string& file) { return source.repository(source.folders.front() + file); };
  apply_peft(beside, tensors, name, false, model);
}

void apply_adapter(const Repository& repository, const std::string& name, ImportedModel& model) {
  apply_peft(repository, open_adapter_weights(repository, name), name, false, model);
}

ImportedModel import_adapter_alone(const Repository& repository, const std::string& name) {
  const std::string base = name_of_base(repository, name);
  const io::TensorFile tensors = open_adapter_weights(repository, name);
  std::optional<ImportedModel> model;
  try {
    model = import_own_weights(find_model(base, {.is_language_model = true}).repository, base);
  } catch (const FormatError& error) {
    throw FormatError(error.cause(), error.path(), error.tensor(),
                      fmt::format("the base of {}: {}", name, error.what()));
  }
  if (!model)
    throw io::bad_file(io::Cause::missing_file, {name}, "its base, {}, has no config.json or no weights", base);
  apply_peft(repository, tensors, name, true, *model);
  return *model;
}

}  // namespace planish::importer::models
