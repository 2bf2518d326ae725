#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "io/progress.h"

namespace planish::io {

/// A bar on standard error, if that is a terminal. It is erased when the work ends, however it ends.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label) : label_(std::move(label)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// Must not outlive the bar.
  ProgressCallback callback();

  /// A `total` of 0 is one that is not known. `detail` follows the size.
  void show_bytes(std::uint64_t done, std::uint64_t total, const std::string& detail = {});
  /// For work that is not counted in bytes. `detail` follows the percentage.
  void show(double share, const std::string& detail);

 private:
  void erase();

  std::string label_;
  std::chrono::steady_clock::time_point next_draw_;
  bool visible_ = false;
};

}  // namespace planish::io
