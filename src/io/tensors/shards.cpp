// Hugging Face's sharded checkpoints: a JSON index whose "weight_map" says which file holds each tensor.
#include <unistd.h>

#include <cerrno>
#include <deque>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/input_log.h"
#include "base/text.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/json_text.h"
#include "io/tensors/shard_set.h"

namespace planish::io {
namespace {

std::vector<TensorFile> divide(const TensorFile& file, std::uint64_t max_bytes) {
  std::vector<TensorFile> shards;
  for (const LazyTensor& tensor : file.tensors()) {
    if (shards.empty() || shards.back().byte_count() + tensor.byte_count() > max_bytes) {
      shards.push_back(file.without_tensors());
    }
    shards.back().add(tensor);
  }
  return shards;
}

}  // namespace

bool looks_like_shard_index(Bytes head) {
  const std::size_t start = as_text(head).find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start != std::string_view::npos && as_text(head)[start] == '{';
}

TensorFile read_shard_index(const Input& input) {
  const Place place = input.source.place();
  kHeaderBytes.check(input.source.size(), place);
  const nlohmann::json index = parse_json_object(as_text(input.source.read().bytes()), place);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object()) {
    throw bad_file(Cause::unknown_file_type, place, "unknown file type: JSON, but with no weight_map of shards");
  }
  std::map<std::string, std::vector<std::string>> names_by_shard;
  for (const auto& [name, shard] : weight_map->items()) {
    if (!shard.is_string()) throw bad_file(Cause::malformed, {place.file, name}, "its shard is not a file name");
    names_by_shard[shard.get<std::string>()].push_back(name);
  }

  TensorFile file = input.new_file("safetensors-sharded");
  for (const auto& [path, names] : names_by_shard) {
    const Source source = open_beside(input.path, path, input.options.map, {place.file, names.front()});
    const TensorFile shard = read_any({source, "", input.options}, false);
    for (const std::string& name : names) shard.at(name);
    std::vector<std::string> unlisted;
    for (const LazyTensor& tensor : shard.tensors()) {
      if (std::ranges::binary_search(names, tensor.name())) {
        file.add(tensor);
      } else {
        unlisted.push_back(tensor.name());
      }
    }
    if (!unlisted.empty()) {
      file.notes.push_back(
          fmt::format("left out tensors that the index does not place in {}: {}", path, join(unlisted)));
    }
    file.metadata.insert(file.metadata.end(), shard.metadata.begin(), shard.metadata.end());
    file.notes.insert(file.notes.end(), shard.notes.begin(), shard.notes.end());
    file.container = shard.container + "-sharded";
  }
  file.metadata = without_repeats(file.metadata);
  return file;
}

bool save_shards(const std::string& path, const TensorFile& file, const Output& output) {
  const std::vector<TensorFile> shards = divide(file, output.options.max_shard_bytes);
  if (shards.size() <= 1) return false;
  const ShardSet earlier(path);
  std::set<std::string> paths;
  for (std::size_t i = 0; i < shards.size(); ++i) paths.insert(shard_path(path, i + 1, shards.size()));
  for (const std::string& shard : paths) earlier.check_replaceable(shard);
  earlier.check_replaceable(index_path(path));
  // Loaders prefer a single file to an index, so an earlier one must go.
  std::error_code absent;
  const bool replaces_one_file = std::filesystem::is_regular_file(path, absent);
  InputLog::claim(path);
  if (replaces_one_file && ::access(path.c_str(), W_OK) != 0) throw FileError(path, "write", errno);

  // Nothing is committed until everything is written, so a failure leaves an older set of shards as it was.
  std::deque<OutputFile> targets;
  std::vector<std::pair<std::string, std::string>> weight_map;
  std::vector<std::string> repeated_notes;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::string shard = shard_path(path, i + 1, shards.size());
    OutputFile& target = targets.emplace_back(shard);
    target.reserve(shards[i].byte_count());
    write_safetensors(shards[i], {shard, [&](Bytes piece) { target.write(piece); }, output.options, output.meter,
                                  i == 0 ? output.notes : repeated_notes});
    target.flush();
    for (const LazyTensor& tensor : shards[i].tensors())
      weight_map.emplace_back(tensor.name(), std::filesystem::path(shard).filename());
  }
  OutputFile& index = targets.emplace_back(index_path(path));
  index.write(index_text(file.byte_count(), weight_map));
  index.flush();

  // While some shards are old and others new there is no index, so nobody can load the mixture.
  const HeldSignals until_all_are_there;
  if (earlier.shares_a_name_with(paths)) earlier.remove_index();
  for (OutputFile& target : targets) target.commit();
  earlier.remove_shards(paths);
  if (replaces_one_file && ::unlink(path.c_str()) != 0) throw FileError(path, "remove", errno);
  sync_folder_of(path);
  output.notes.push_back(fmt::format("wrote {} shards; open them by their index, {}", shards.size(), index_path(path)));
  return true;
}

}  // namespace planish::io
