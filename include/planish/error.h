#pragma once

#include <stdexcept>

namespace planish {

/// A mistake in what Planish was given. The message says what, where, and what would work.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace planish
