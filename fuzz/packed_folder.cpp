#include "fuzz/packed_folder.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/temporary_folder.h"

namespace planish::fuzz {
namespace {

constexpr std::string_view kMark = "\n=== ";
constexpr auto kNames = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "tokenizer.json", "tokenizer.model", "tokenizer_config.json",
     "vocab.json", "merges.txt", "chat_template.jinja", "model.safetensors.index.json", "a.safetensors",
     "model.safetensors", "model.gguf", "model.bin"});

}  // namespace

PackedFolder::PackedFolder(std::string_view input) {
  for (std::size_t at = 0; (at = input.find(kMark)) != std::string_view::npos;) {
    input.remove_prefix(at + kMark.size());
    const std::string_view name = input.substr(0, input.find('\n'));
    if (name.size() == input.size() || std::ranges::count(kNames, name) == 0) continue;
    input.remove_prefix(name.size() + 1);
    std::ofstream(files_.emplace_back(path(name)), std::ios::binary) << input.substr(0, input.find(kMark));
    // An input holds only the header of its weights, which are all zero.
    constexpr std::uintmax_t kWithWeights = 4 << 20;
    if (name.ends_with(".safetensors") || name.ends_with(".gguf"))
      std::filesystem::resize_file(files_.back(), kWithWeights);
  }
}

PackedFolder::~PackedFolder() {
  std::error_code named_twice;
  for (const std::string& file : files_) std::filesystem::remove(file, named_twice);
}

std::string PackedFolder::path(std::string_view name) {
  static const TemporaryFolder kFolder;
  return kFolder.path(name);
}

}  // namespace planish::fuzz
