#pragma once

#include <set>

#include "io/tensors/settings.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

/// The keys of a GGUF file under its architecture's name, with a record of those that were read. The functions are
/// those of `io::Settings`. The file must outlive this.
class GgufKeys {
 public:
  /// `own_keys` are the family's `gguf_keys`.
  GgufKeys(const io::TensorFile& file, std::string_view architecture, std::string_view own_keys)
      : file_(file),
        prefix_(std::string(architecture) + "."),
        own_keys_(own_keys),
        settings_(file.metadata, file.name, prefix_) {}

  bool has(std::string_view key) const { return settings_.has(key); }
  bool is_array(std::string_view key) const;
  std::string string(std::string_view key, const std::string& otherwise) { return reading(key).string(key, otherwise); }
  double number(std::string_view key, std::optional<double> otherwise = {}) {
    return reading(key).number(key, otherwise);
  }
  double positive(std::string_view key, double otherwise);
  double non_negative(std::string_view key, std::optional<double> otherwise = {});
  bool flag(std::string_view key, bool otherwise) { return reading(key).flag(key, otherwise); }
  std::int64_t count(std::string_view key, std::optional<std::int64_t> otherwise = {}, std::int64_t least = 1) {
    return reading(key).count(key, otherwise, least);
  }
  std::vector<double> numbers(std::string_view key) { return reading(key).numbers(key); }
  /// One count for each of `layers`, from an array of them or from one number for all.
  Extents layer_counts(std::string_view key, std::int64_t layers, std::optional<std::int64_t> otherwise = {},
                       std::int64_t least = 1);

  /// Refuses any other value, for the model or for one layer, as asking for `feature`, which shared code cannot
  /// run. A key that is the family's own is left to the family.
  void require(std::string_view key, std::int64_t only, std::string_view feature);
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const { settings_.refuse(key, expected); }
  /// Refuses each key of the file that was not read, unless it is known to change no logit.
  void refuse_unread() const;

 private:
  const io::Settings& reading(std::string_view key) {
    read_.emplace(key);
    return settings_;
  }

  const io::TensorFile& file_;
  std::string prefix_;
  std::string_view own_keys_;
  io::Settings settings_;
  std::set<std::string, std::less<>> read_;
};

/// Sets a model's keys under the name of its architecture.
class KeyWriter {
 public:
  KeyWriter(io::TensorFile& model, std::string_view architecture)
      : model_(model), prefix_(std::string(architecture) + ".") {}

  bool has(std::string_view key) const { return find_key(model_.metadata, full(key)) != nullptr; }
  void erase(std::string_view key) const { erase_key(model_.metadata, full(key)); }
  void set(std::string_view key, io::MetadataValue value) const;
  void real(std::string_view key, double value) const;
  void count(std::string_view key, std::int64_t value) const;
  void flag(std::string_view key, bool value) const;
  /// Arrays with an entry for each layer.
  void counts(std::string_view key, const Extents& values) const;
  void flags(std::string_view key, const std::vector<char>& values) const;
  void tensor(const std::string& name, const std::vector<float>& values) const;

 private:
  std::string full(std::string_view key) const { return prefix_ + std::string(key); }

  io::TensorFile& model_;
  std::string prefix_;
};

}  // namespace planish::importer::models
