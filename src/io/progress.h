#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace planish::io {

/// Stages come in this order. `tensor` repeats: as each tensor starts, and as a streamed one advances.
struct Progress {
  enum class Stage : std::uint8_t { header_read, bytes_needed, tensor, done };
  Stage stage;
  std::size_t tensor_index = 0;  ///< From 0.
  std::size_t tensor_count = 0;
  std::string_view tensor_name;
  std::uint64_t bytes_done = 0;
  std::uint64_t bytes_total = 0;
};

/// May be empty. It may throw to cancel the work.
using ProgressCallback = std::function<void(const Progress&)>;

/// Keeps the counts for a callback.
class ProgressMeter {
 public:
  ProgressMeter(ProgressCallback callback, std::size_t tensor_count, std::uint64_t bytes_total)
      : callback_(std::move(callback)), state_{.tensor_count = tensor_count, .bytes_total = bytes_total} {
    report(Progress::Stage::bytes_needed);
  }

  void start_tensor(std::string_view name) {
    state_.tensor_index = started_++;
    state_.tensor_name = name;
    report(Progress::Stage::tensor);
  }
  void advance(std::uint64_t bytes) {
    state_.bytes_done += bytes;
    report(Progress::Stage::tensor);
  }
  void finish() {
    state_.tensor_name = {};
    report(Progress::Stage::done);
  }

 private:
  void report(Progress::Stage stage) {
    state_.stage = stage;
    if (callback_) callback_(state_);
  }

  ProgressCallback callback_;
  Progress state_;
  std::size_t started_ = 0;
};

}  // namespace planish::io
