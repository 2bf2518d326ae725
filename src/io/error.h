#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "planish/format_error.h"

namespace planish::io {

using planish::FormatError;
using Cause = FormatError::Cause;

/// What an error is about. `tensor` is empty for the file as a whole.
struct Place {
  std::string file;
  std::string tensor = {};
};

FormatError vbad_file(Cause cause, const Place& place, fmt::string_view message, fmt::format_args args);

/// Makes the error "FILE: tensor 'NAME': MESSAGE", with a message that is formatted.
template <class... Args>
FormatError bad_file(Cause cause, const Place& place, fmt::format_string<Args...> message, Args&&... args) {
  return vbad_file(cause, place, message, fmt::make_format_args(args...));
}

/// Calls `read`, and gives the tensor's name to a FormatError that has none. Files and archives fail without knowing
/// which tensor was being read.
void naming_tensor(const std::string& tensor, const std::function<void()>& read);

bool is_utf8(std::string_view text);

/// Spells each byte that is not part of valid UTF-8 as `\xNN`.
std::string escape_invalid_utf8(std::string_view text);

}  // namespace planish::io
