#pragma once

#include <chrono>
#include <string>

#include "formats/progress.h"

namespace planish::cli {

/// A bar on standard error, if that is a terminal. It is erased when the work ends, however it ends.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// Must not outlive the bar.
  formats::ProgressCallback callback();
  /// The same for plain bytes, told how many are done and how many there are.
  std::function<void(std::uint64_t, std::uint64_t)> byte_callback();

  /// For work that is not counted in bytes. `detail` follows the percentage.
  void show(double share, const std::string& detail);

 private:
  void draw(const formats::Progress& progress);
  void erase();

  std::string label_;
  std::chrono::steady_clock::time_point next_draw_;
  bool visible_ = false;
};

}  // namespace planish::cli
