#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace planish::io {

/// The index and the shards that an earlier save left under the name that is being saved again.
class ShardSet {
 public:
  ShardSet() = default;
  /// `path` is NAME.safetensors. Empty unless Planish wrote the index. A shard counts only if it has the name that
  /// Planish gave it and still holds the tensors that the index lists.
  explicit ShardSet(const std::string& path);

  /// Throws OverwriteError if `file` is an input, or exists and is not of this set.
  void check_replaceable(const std::string& file) const;
  bool empty() const { return index_.empty(); }
  bool shares_a_name_with(const std::set<std::string>& paths) const;
  void remove_index() const;
  /// Deletes the shards, except those in `kept` and any that is an input.
  void remove_shards(const std::set<std::string>& kept = {}) const;

 private:
  std::string index_;
  std::set<std::string> shards_;
};

std::string index_path(const std::string& path);
/// NAME-00001-of-00002.safetensors, for the `number` 1.
std::string shard_path(const std::string& path, std::size_t number, std::size_t count);
/// The text of an index. `shards` pairs each tensor's name with its shard's file name, in order.
std::string index_text(std::uint64_t total_size, const std::vector<std::pair<std::string, std::string>>& shards);

/// The shards to delete when `path` is saved as one file. Throws OverwriteError if another program's would be left
/// stale.
ShardSet shards_replaced_by_one_file(const std::string& path, std::vector<std::string>& notes);

}  // namespace planish::io
