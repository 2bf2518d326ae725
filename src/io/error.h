#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace planish::io {

enum class Cause : std::uint8_t {
  cannot_open,
  bad_magic,
  git_lfs_pointer,
  html_page,
  unknown_version,
  unknown_element_type,
  unknown_file_type,
  unknown_architecture,
  unknown_tensor,
  wrong_rank,
  wrong_size,
  bad_name,  ///< Not UTF-8, or used twice.
  truncated,
  missing_shard,
  unsafe_path,
  over_limit,
  malformed,
  unsupported,  ///< Valid, but more than we or the target format can hold.
};

/// What an error is about. `tensor` is empty for the file as a whole.
struct Place {
  std::string file;
  std::string tensor = {};
};

/// Reads "FILE: tensor 'NAME': what is wrong".
class FormatError : public UserError {
 public:
  template <class... Args>
  FormatError(Cause cause, const Place& place, fmt::format_string<Args...> message, Args&&... args)
      : UserError("{}", compose(place, message, fmt::make_format_args(args...))), cause_(cause), place_(place) {}

  Cause cause() const { return cause_; }
  const std::string& file() const { return place_.file; }
  const std::string& tensor() const { return place_.tensor; }

 private:
  static std::string compose(const Place& place, fmt::string_view message, fmt::format_args args);

  Cause cause_;
  Place place_;
};

bool is_utf8(std::string_view text);

/// Spells each byte that is not part of valid UTF-8 as `\xNN`.
std::string escape_invalid_utf8(std::string_view text);

}  // namespace planish::io
