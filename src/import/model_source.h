// What a MODEL argument names. Every command and every function of the API that takes one asks `find_model`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace planish::importer {

inline constexpr std::string_view kZooPrefix = "zoo:";
inline constexpr std::string_view kHubPrefix = "hf:";

/// Finds a file of a repository by its name, and gives its local path. On the hub, all files come from one commit.
using Repository = std::function<std::optional<std::string>(const std::string& file)>;

enum class ModelKind : std::uint8_t {
  zoo,           ///< zoo:NAME
  timm,          ///< A repository that timm wrote, for an architecture that the zoo has.
  onnx,          ///< A repository's ONNX export, or a file of no other kind. The reader says so if that is not ONNX.
  gguf,          ///< A GGUF file.
  legacy_ggml,   ///< A file in one of the formats before GGUF.
  hugging_face,  ///< A repository with a language model, as transformers saves it.
  library,       ///< Machine code, such as `planish compile` writes.
  unknown,       ///< A repository with none of these.
};

struct ModelSource {
  std::string name;  ///< As the user gave it.
  ModelKind kind;
  std::string file = {};  ///< The path on this machine, for the kinds that are one file. Otherwise empty.
  /// The repository that was named, or the one around the file.
  Repository repository = [](const std::string&) { return std::nullopt; };
  std::vector<std::string> folders = {""};  ///< Where the repository may keep the model's settings, the nearest first.

  bool is_language_model() const {
    return kind == ModelKind::gguf || kind == ModelKind::legacy_ggml || kind == ModelKind::hugging_face;
  }
};

/// What the caller knows already, which settles a repository that holds several models, and saves downloads.
struct ModelHints {
  bool is_language_model = false;
  bool brings_weights = false;  ///< A timm repository then needs no weights of its own.
};

/// `name` is a path, `zoo:NAME` or `hf:OWNER/NAME[@REVISION][/FILE]`. A file is known by its first bytes, and is
/// downloaded if it is on the hub. A repository is a folder, or a name on the hub without a file.
ModelSource find_model(const std::string& name, const ModelHints& hints = {});

}  // namespace planish::importer
