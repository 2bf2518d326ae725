#include "io/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/environment.h"
#include "base/text.h"

namespace planish::io {
namespace {

bool has_terminal() { return ::isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb"; }

}  // namespace

ProgressCallback ProgressBar::callback() {
  if (!has_terminal()) return {};
  return [this](const Progress& progress) {
    const bool is_partial = progress.stage == Progress::Stage::tensor_part;
    if (progress.stage == Progress::Stage::done) erase();
    if (is_partial || progress.stage == Progress::Stage::tensor_loaded) {
      show_bytes(progress.bytes_done, progress.bytes_total,
                 fmt::format(", tensor {} of {}", progress.tensors_done + (is_partial ? 1 : 0), progress.tensor_count));
    }
    return true;
  };
}

void ProgressBar::show_bytes(std::uint64_t done, std::uint64_t total, const std::string& detail) {
  total = std::max(done, total);
  show(total == 0 ? 0 : static_cast<double>(done) / static_cast<double>(total), "of " + human_bytes(total) + detail);
}

void ProgressBar::show(double share, const std::string& detail) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(80);
  if (!has_terminal()) return;
  constexpr std::size_t kWidth = 24;
  std::string line =
      fmt::format("{} [{:<{}}] {:3.0f}% {}", label_, std::string(static_cast<std::size_t>(share * kWidth), '#'), kWidth,
                  share * 100, detail);
  // A line that wrapped could not be drawn over.
  winsize window{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0) line = line.substr(0, window.ws_col - 1);
  std::fprintf(stderr, "\r%s\x1b[K", line.c_str());
  visible_ = true;
}

void ProgressBar::erase() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
  visible_ = false;
}

}  // namespace planish::io
