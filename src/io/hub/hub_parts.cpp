#include "io/hub/hub_parts.h"

#include <charconv>
#include <filesystem>

#include "io/tensors/onnx_model.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

/// `relative` starts at the folder of `file`.
bool fetch_beside(HubRepository& repo, const fs::path& file, const fs::path& relative) {
  return repo.find(file.parent_path() / relative).has_value();
}

/// The parts of NAME-00002-of-00003.gguf. This ends at the first that is absent, which the reader then reports.
void fetch_split_parts(HubRepository& repo, const std::string& file) {
  constexpr std::size_t kDigits = 5;
  constexpr std::string_view kBetween = "-of-";
  const std::size_t of = file.rfind(kBetween);
  if (of == std::string::npos || of < kDigits) return;
  int count = 0;
  std::from_chars(file.data() + of + kBetween.size(), file.data() + file.size(), count);
  for (int number = 1; number <= count; ++number) {
    const std::string part = fmt::format("{}{:05}{}", file.substr(0, of - kDigits), number, file.substr(of));
    if (!fetch_beside(repo, file, fs::path(part).filename())) return;
  }
}

void fetch_external_data(HubRepository& repo, const std::string& file, const std::string& path) {
  if (!looks_like_onnx_model(Source::open(path).head(4096).bytes())) return;
  for (const fs::path location : read_onnx_model(path).external_files) {
    // The reader refuses a path that leaves the model's folder.
    const fs::path relative = location.lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") continue;
    if (!fetch_beside(repo, file, relative)) return;
  }
}

}  // namespace

void fetch_parts_from_hub(HubRepository& repo, const std::string& file, const std::string& path) {
  if (file.ends_with(".gguf")) fetch_split_parts(repo, file);
  if (file.ends_with(".onnx")) fetch_external_data(repo, file, path);
}

}  // namespace planish::io
