#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "planish/error.h"

namespace planish {

/// The public Error, with a message that is formatted.
class UserError : public Error {
 public:
  template <class... Args>
  explicit UserError(fmt::format_string<Args...> message, Args&&... args)
      : Error(fmt::format(message, std::forward<Args>(args)...)) {}
};

/// A broken invariant: our bug, whatever the input was.
class InternalError : public std::logic_error {
 public:
  template <class... Args>
  explicit InternalError(fmt::format_string<Args...> message, Args&&... args)
      : std::logic_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

}  // namespace planish

/// Throws InternalError unless the invariant holds. Active in every build.
#define PLANISH_CHECK(...) ((__VA_ARGS__) ? void() : ::planish::fail_check(#__VA_ARGS__, __FILE_NAME__, __LINE__))
