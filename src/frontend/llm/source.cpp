#include "frontend/llm/source.h"

#include <filesystem>

#include "base/input_log.h"
#include "base/text.h"
#include "formats/containers.h"
#include "frontend/llm/decoder.h"
#include "frontend/llm/importers.h"
#include "frontend/model.h"

namespace planish::frontend::llm {
namespace {

namespace fs = std::filesystem;

bool starts_as(const std::string& path, bool (*looks_right)(formats::Bytes)) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && looks_right(formats::Source::open(path).head(8).bytes());
}

}  // namespace

bool is_legacy_file(const std::string& path) { return starts_as(path, formats::looks_like_ggml); }

bool is_model_file(const std::string& path) {
  return starts_as(path, formats::looks_like_gguf) || is_legacy_file(path);
}

Source::Source(const std::string& name, const formats::ReadOptions& options) {
  const InputLog inputs(InputLog::Purpose::identity);
  if (const std::optional<std::string> path = single_file(name)) {
    file_ = formats::open_tensors(*path, options);
    if (!file_.container.starts_with("gg")) {
      throw UserError(
          "{}: this is {}; expected a language model: a GGUF or GGML file, or the folder that has config.json", name,
          file_.container);
    }
    if (!file_.container.starts_with("gguf")) file_ = import_legacy(file_);
    identity_ = inputs.identity();
    return;
  }
  const Repository repository = open_repository(name);
  const std::optional<std::string> config = repository("config.json");
  if (!config) throw UserError("{}: found no config.json; if it holds GGUF files, name one of them", name);
  file_ = import_hugging_face(*config, repository, name);
  inputs.require_one_version();
  identity_ = inputs.identity();
}

graph::GraphPtr Source::graph(std::int64_t context) const {
  return build_decoder(file_, Hyperparameters(file_, context));
}

std::string Source::attachment(std::int64_t context) const {
  formats::TensorFile kept;
  for (const auto& entry : file_.metadata) {
    const std::string& key = entry.first;
    if (key == "general.architecture" || key.starts_with("general.sampling.") ||
        (key.starts_with("tokenizer.") && !key.starts_with("tokenizer.huggingface.")))
      kept.metadata.push_back(entry);
  }
  // A tokenizer that cannot work is refused now, and not by the library.
  const formats::MetadataValue* kind = find_key(kept.metadata, "tokenizer.ggml.model");
  if (kind && kind->string() && !kind->string()->starts_with("no"))
    text::Vocabulary::read_strictly(kept.metadata, file_.name);
  set_key(kept.metadata, "planish.context_length",
          formats::MetadataValue::number(DType::i64, Hyperparameters(file_, context).context));
  std::string bytes;
  write_tensors([&](formats::Bytes piece) { bytes += formats::as_text(piece); }, formats::Format::gguf, kept);
  return bytes;
}

}  // namespace planish::frontend::llm
