#pragma once

#include "io/tensors/metadata.h"

namespace planish::io {

/// Typed access to the metadata under one prefix. A value of the wrong kind is a FormatError that names its key, and so
/// is an absent one that has no `otherwise`. It must not outlive the metadata.
class Settings {
 public:
  Settings(const Metadata& metadata, std::string source, std::string prefix = {})
      : metadata_(&metadata), source_(std::move(source)), prefix_(std::move(prefix)) {}

  bool has(std::string_view key) const { return find(key) != nullptr; }
  std::string string(std::string_view key, std::optional<std::string> otherwise = {}) const;
  /// Finite.
  double number(std::string_view key, std::optional<double> otherwise = {}) const;
  bool flag(std::string_view key, bool otherwise) const;
  /// From `least` to 2^31 - 1.
  std::int64_t count(std::string_view key, std::optional<std::int64_t> otherwise = {}, std::int64_t least = 1) const;

  /// Empty if the key is absent. One number is a list too.
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::int64_t> integers(std::string_view key) const;

  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;

 private:
  const MetadataValue* find(std::string_view key) const;

  const Metadata* metadata_;
  std::string source_;
  std::string prefix_;
};

}  // namespace planish::io
