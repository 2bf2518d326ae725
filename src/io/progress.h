#pragma once

#include <string_view>
#include <utility>

#include "planish/progress.h"

namespace planish::io {

/// Keeps the counts for a callback, which may be empty. Each report throws Cancelled if the callback says so.
class ProgressMeter {
 public:
  /// A tensor that is streamed is reported again after this many bytes.
  static constexpr std::uint64_t kPartBytes = std::uint64_t{64} << 20;

  ProgressMeter(ProgressCallback callback, std::size_t tensor_count, std::uint64_t bytes_total)
      : callback_(std::move(callback)), state_{.tensor_count = tensor_count, .bytes_total = bytes_total} {}

  void header_read() { report(Progress::Stage::header_read); }
  void memory_reserved() { report(Progress::Stage::memory_reserved); }

  void start_tensor(std::string_view name, std::uint64_t bytes) {
    state_.tensor = name;
    tensor_end_ = state_.bytes_done + bytes;
    next_part_ = state_.bytes_done + kPartBytes;
  }
  void advance(std::uint64_t bytes) {
    state_.bytes_done += bytes;
    if (state_.bytes_done < next_part_ || state_.bytes_done >= tensor_end_) return;
    next_part_ = state_.bytes_done + kPartBytes;
    report(Progress::Stage::tensor_part);
  }
  /// Counts whatever `advance` has not.
  void end_tensor() {
    state_.bytes_done = tensor_end_;
    ++state_.tensors_done;
    report(Progress::Stage::tensor_loaded);
  }
  void whole_tensor(std::string_view name, std::uint64_t bytes) {
    start_tensor(name, bytes);
    end_tensor();
  }

  void finish() {
    state_.tensor.clear();
    report(Progress::Stage::done);
  }

 private:
  void report(Progress::Stage stage) {
    state_.stage = stage;
    if (callback_ && !callback_(state_)) throw Cancelled();
  }

  ProgressCallback callback_;
  Progress state_;
  std::uint64_t tensor_end_ = 0;
  std::uint64_t next_part_ = 0;
};

}  // namespace planish::io
