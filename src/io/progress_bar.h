#pragma once

#include <chrono>
#include <string>

#include "io/progress.h"

namespace planish::io {

/// A bar on standard error, if that is a terminal. It is erased when the work ends, however it ends.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// Must not outlive the bar.
  ProgressCallback callback();

  /// A `total` of 0 is one that is not known.
  void show_bytes(std::uint64_t done, std::uint64_t total);
  /// For work that is not counted in bytes. `detail` follows the percentage.
  void show(double share, const std::string& detail);

 private:
  void draw(const Progress& progress);
  void erase();

  std::string label_;
  std::chrono::steady_clock::time_point next_draw_;
  bool visible_ = false;
};

}  // namespace planish::io
