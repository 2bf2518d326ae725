#include "io/tensors/shard_set.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/input_log.h"
#include "base/text.h"
#include "io/read_limits.h"
#include "io/tensors/json_text.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

// Hugging Face's libraries break the line after "metadata", so this start tells our indexes from theirs.
constexpr std::string_view kIndexStart = "{\n  \"metadata\": {\"total_size\": ";

/// Reads as much of the range as exists, without noting the file in the InputLog.
std::string peek(const std::string& path, std::uint64_t offset, std::uint64_t size) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return {};
  const InputFile file(path);
  std::string text(std::min({size, kHeaderBytes.most, file.size() - std::min(offset, file.size())}), '\0');
  file.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

/// Parses a JSON object, or gives an empty one if `text` is anything else.
nlohmann::json object_in(const std::string& text, const std::string& path) {
  try {
    return parse_json_object(text, {path});
  } catch (const FormatError&) {
    return nlohmann::json::object();
  }
}

std::set<std::string> tensors_in_shard(const std::string& path) {
  std::uint64_t header_size = 0;
  peek(path, 0, sizeof header_size).copy(reinterpret_cast<char*>(&header_size), sizeof header_size);
  const nlohmann::json header = object_in(peek(path, sizeof header_size, header_size), path);
  std::set<std::string> names;
  for (const auto& entry : header.items()) names.insert(entry.key());
  names.erase("__metadata__");
  return names;
}

void remove_file(const std::string& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) throw FileError(path, "remove", errno);
}

}  // namespace

std::string index_path(const std::string& path) { return path + ".index.json"; }

std::string shard_path(const std::string& path, std::size_t number, std::size_t count) {
  return fmt::format("{}-{:05}-of-{:05}.safetensors", fs::path(path).replace_extension().string(), number, count);
}

std::string index_text(std::uint64_t total_size, const std::vector<std::pair<std::string, std::string>>& shards) {
  const auto line = [](const auto& entry) {
    return fmt::format("    {}: {}", json_string(entry.first), json_string(entry.second));
  };
  return fmt::format("{}{}}},\n  \"weight_map\": {{\n{}\n  }}\n}}\n", kIndexStart, total_size,
                     join(shards, ",\n", line));
}

ShardSet::ShardSet(const std::string& path) {
  const std::string text = peek(index_path(path), 0, UINT64_MAX);
  if (!text.starts_with(kIndexStart)) return;
  const nlohmann::json weight_map = object_in(text, index_path(path)).value("weight_map", nlohmann::json());
  if (!weight_map.is_object()) return;
  index_ = index_path(path);
  std::map<nlohmann::json, std::set<std::string>> tensors;
  for (const auto& [tensor, shard] : weight_map.items()) tensors[shard].insert(tensor);
  for (std::size_t number = 1; number <= tensors.size(); ++number) {
    const std::string shard = shard_path(path, number, tensors.size());
    const auto listed = tensors.find(fs::path(shard).filename().string());
    if (listed != tensors.end() && tensors_in_shard(shard) == listed->second) shards_.insert(shard);
  }
}

void ShardSet::check_replaceable(const std::string& file) const {
  InputLog::claim(file);
  std::error_code absent;
  if (file == index_ || shards_.contains(file) || !fs::exists(fs::symlink_status(file, absent))) return;
  throw OverwriteError(
      "{} would be overwritten, but is not of a set of shards that Planish wrote; move it, or give the output another "
      "name",
      file);
}

bool ShardSet::shares_a_name_with(const std::set<std::string>& paths) const {
  return std::ranges::any_of(paths, [&](const std::string& path) { return shards_.contains(path); });
}

void ShardSet::remove_index() const {
  if (empty()) return;
  remove_file(index_);
  sync_folder_of(index_);
}

void ShardSet::remove_shards(const std::set<std::string>& kept) const {
  for (const std::string& shard : shards_) {
    if (!kept.contains(shard) && !InputLog::has_input(shard)) remove_file(shard);
  }
}

ShardSet shards_replaced_by_one_file(const std::string& path, std::vector<std::string>& notes) {
  const std::string index = index_path(path);
  if (InputLog::has_input(index)) {
    notes.push_back(fmt::format("kept {} and its shards, which are the input; loaders prefer {}", index, path));
    return {};
  }
  ShardSet earlier(path);
  // Another program's index is no obstacle if a single file already exists, since loaders prefer that file.
  std::error_code absent;
  if (earlier.empty() && !fs::exists(path, absent) &&
      object_in(peek(index, 0, UINT64_MAX), index).contains("weight_map")) {
    throw OverwriteError(
        "{} would take the place of {} and its shards, which Planish did not write; move them, or give the output "
        "another name",
        path, index);
  }
  return earlier;
}

}  // namespace planish::io
