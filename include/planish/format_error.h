// The error for a file that cannot be used. See docs/tensor-files.md.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "planish/error.h"

#pragma GCC visibility push(default)
namespace planish {

/// A tensor file or a model is absent, damaged, or not what was asked for. The message reads
/// "PATH: tensor 'NAME': what is wrong".
class FormatError : public Error {
 public:
  /// The numbers are those of `planish_cause` in C. New causes are added at the end.
  enum class Cause : std::uint8_t {
    missing_file = 1,
    cannot_open,  ///< The system refused to open, read or write the file, or it changed while it was read.
    bad_magic,
    git_lfs_pointer,
    html_page,
    unknown_file_type,  ///< The file is of a kind that is recognised, but is not read here.
    unknown_version,
    unknown_element_type,
    unknown_architecture,
    unknown_tensor,  ///< The file lacks a tensor that is needed, or has one that the model has no use for.
    wrong_shape,
    wrong_size,  ///< A tensor's bytes do not match its type and shape, or a size is impossible.
    bad_name,    ///< A name is not UTF-8, or is used twice.
    truncated,
    missing_shard,
    unsafe_path,  ///< A shard or external data lies outside the model's folder.
    over_limit,
    malformed,
    unsupported,  ///< The file is valid, but has a layout, a setting or a value that cannot be handled.
  };

  FormatError(Cause cause, std::string path, std::string tensor, const std::string& message)
      : Error(message), cause_(cause), path_(std::move(path)), tensor_(std::move(tensor)) {}

  Cause cause() const { return cause_; }
  /// The file that is at fault, which may be a part of the model that was named.
  const std::string& path() const { return path_; }
  /// The tensor's name as the file spells it. Empty if the fault is not in one tensor.
  const std::string& tensor() const { return tensor_; }

 private:
  Cause cause_;
  std::string path_;
  std::string tensor_;
};

/// The enumerator as it is spelt: "bad_magic". The text ends with a NUL.
constexpr std::string_view name_of(FormatError::Cause cause) {
  // clang-format off
  constexpr auto kNames = std::to_array<std::string_view>({
      "missing_file", "cannot_open", "bad_magic", "git_lfs_pointer", "html_page", "unknown_file_type",
      "unknown_version", "unknown_element_type", "unknown_architecture", "unknown_tensor", "wrong_shape", "wrong_size",
      "bad_name", "truncated", "missing_shard", "unsafe_path", "over_limit", "malformed", "unsupported"});
  // clang-format on
  static_assert(kNames.size() == static_cast<std::size_t>(FormatError::Cause::unsupported));
  return kNames.at(static_cast<std::size_t>(cause) - 1);
}

}  // namespace planish
#pragma GCC visibility pop
