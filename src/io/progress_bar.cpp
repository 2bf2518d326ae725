#include "io/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/text.h"

namespace planish::io {

namespace {

bool has_terminal() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

ProgressBar::ProgressBar(std::string label) : label_(std::move(label)) {}

ProgressCallback ProgressBar::callback() {
  if (!has_terminal()) return {};
  return [this](const Progress& progress) {
    if (progress.stage == Progress::Stage::tensor) draw(progress);
    if (progress.stage == Progress::Stage::done) erase();
  };
}

void ProgressBar::show_bytes(std::uint64_t done, std::uint64_t total) {
  draw({.stage = Progress::Stage::tensor, .bytes_done = done, .bytes_total = std::max(done, total)});
}

void ProgressBar::draw(const Progress& progress) {
  std::string detail = fmt::format("of {}", human_bytes(progress.bytes_total));
  if (progress.tensor_count > 0)
    detail += fmt::format(", tensor {} of {}", progress.tensor_index + 1, progress.tensor_count);
  show(static_cast<double>(progress.bytes_done) / static_cast<double>(std::max<std::uint64_t>(progress.bytes_total, 1)),
       detail);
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
