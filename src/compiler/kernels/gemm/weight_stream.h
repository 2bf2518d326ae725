#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Prefetches for a kernel that reads weights in one stream, and is about to read `bytes` of them from `position` on.
/// The next kernel's weights follow, so running past the end is of use.
void prefetch_stream(Kernel& kernel, const loop::PrimExpr& position, const Dim& bytes);

/// What `prefetch_stream` does, for a caller that can spread it over the steps of its arithmetic.
class StreamPrefetch {
 public:
  /// About what Zen 5 reads in the time that memory takes to answer.
  static constexpr std::int64_t kUsualDistance = 8192;

  StreamPrefetch(Kernel& kernel, loop::PrimExpr position, Dim bytes, std::int64_t most_bytes)
      : kernel_(kernel), position_(std::move(position)), bytes_(std::move(bytes)), most_bytes_(most_bytes) {}

  StreamPrefetch part(const Dim& number, const Dim& parts) const;
  void at_once() const { prefetch_stream(kernel_, position_, bytes_); }
  /// A CPU that drops bursts gets a few lines in each step, `distance` bytes ahead, and any other all of them in the
  /// first.
  void in_step(int step, int steps, std::int64_t distance = kUsualDistance) const;
  /// Prefetches line `number` of one of the `parts` of the bytes that are read next.
  void next_line(const Dim& number, int part, int parts) const;

 private:
  Kernel& kernel_;
  loop::PrimExpr position_;
  Dim bytes_;
  std::int64_t most_bytes_;
};

}  // namespace planish::kernels
