#include "import/model_source.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "import/models/importers.h"
#include "import/picture_settings.h"
#include "import/timm.h"
#include "io/tensors/containers.h"

namespace planish::importer {
namespace {

ModelKind kind_of_file(const std::string& path) {
  // ELF, 64-bit Mach-O, and an archive of either.
  constexpr auto kMachineCode = std::to_array<std::string_view>({"\177ELF", "\xcf\xfa\xed\xfe", "!<arch>\n"});
  std::error_code absent;
  // A pipe can be read only once, so its reader must be the one to look at it.
  if (!std::filesystem::is_regular_file(path, absent)) return ModelKind::onnx;
  const InputFile file(path);
  std::string start(std::min<std::uint64_t>(file.size(), 8), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(start)));
  if (std::ranges::any_of(kMachineCode, [&](std::string_view magic) { return start.starts_with(magic); }))
    return ModelKind::library;
  if (io::looks_like_gguf(io::as_bytes(start))) return ModelKind::gguf;
  return io::looks_like_ggml(io::as_bytes(start)) ? ModelKind::legacy_ggml : ModelKind::onnx;
}

ModelSource model_in_file(const std::string& name, const NamedFile& file) {
  const ModelKind kind = kind_of_file(file.path);
  // Opening a library runs its code, which nobody expects of a download that is named like a data file.
  if (kind == ModelKind::library && name.starts_with(kHubPrefix) && !name.ends_with(".so"))
    throw UserError("{}: this is machine code, which is taken from the hub only under a name that ends in .so", name);
  return {name, kind, file.path, file.repository, file.folders};
}

ModelSource model_in_repository(const std::string& name, const ModelHints& hints) {
  const Repository repository = open_repository(name);
  if (hints.is_language_model) return {name, ModelKind::hugging_face, {}, repository};
  const std::optional<std::string> config = repository("config.json");
  const bool has_language_model = config && models::describes_known_model(*config);
  if (!has_language_model && std::ranges::count(zoo::names(), read_settings(config).string("architecture", "")) > 0 &&
      (hints.brings_weights || repository("model.safetensors")))
    return {name, ModelKind::timm, {}, repository};
  for (const std::string file : {"model.onnx", "onnx/model.onnx"}) {
    if (const std::optional<std::string> path = repository(file))
      return {name, ModelKind::onnx, *path, repository, folders_around(file)};
  }
  return {name, has_language_model ? ModelKind::hugging_face : ModelKind::unknown, {}, repository};
}

}  // namespace

ModelSource find_model(const std::string& name, const ModelHints& hints) {
  if (name.starts_with(kZooPrefix)) return {name, ModelKind::zoo};
  const std::optional<NamedFile> file = open_named_file(name);
  return file ? model_in_file(name, *file) : model_in_repository(name, hints);
}

}  // namespace planish::importer
