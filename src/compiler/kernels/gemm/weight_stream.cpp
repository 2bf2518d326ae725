// A CPU's own prefetcher follows a few lines in each page, so some cores read memory fastest in several pages at once.
// The stream is therefore cut into windows of that many pages. While a kernel reads one window in order, it asks for
// the next a line of each page at a time.
#include "compiler/kernels/gemm/weight_stream.h"

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/rounding.h"

namespace planish::kernels {
namespace {

constexpr std::int64_t kPageBytes = 4096;

}  // namespace

void prefetch_stream(Kernel& kernel, const loop::PrimExpr& position, const Dim& bytes) {
  constexpr std::int64_t kLinesAtOnce = 8;
  constexpr std::int64_t kChunkBytes = kLinesAtOnce * kCacheLineBytes;
  loop::Builder& builder = kernel.builder();
  const std::int64_t pages = kernel.target().memory_streams;
  const std::int64_t chunks_in_window = pages * kPageBytes / kChunkBytes;
  const loop::PrimExpr start = builder.let(as_pointer(position, ElementType::u8));
  const Dim address = as_index(builder, loop::bit_cast(start, {ElementType::i64}));
  builder.for_range("chunk", address / kChunkBytes, (address + bytes) / kChunkBytes, [&](const Dim& chunk) {
    const Dim place = builder.let_index(chunk % chunks_in_window);
    const Dim first = (chunk - place + chunks_in_window) * kChunkBytes + place * (kChunkBytes / pages);
    const loop::PrimExpr ahead = builder.let(loop::address(start, first - address), "ahead");
    for (std::int64_t i = 0; i < kLinesAtOnce; ++i)
      builder.prefetch(loop::address(ahead, Dim(i % pages * kPageBytes + i / pages * kCacheLineBytes)), true);
  });
}

StreamPrefetch StreamPrefetch::part(const Dim& number, const Dim& parts) const {
  const Dim bytes = kernel_.builder().let_index(ceil_div(bytes_, parts), "bytes");
  return {kernel_, loop::address(as_pointer(position_, ElementType::u8), number * bytes), bytes, most_bytes_};
}

void StreamPrefetch::next_line(const Dim& number, int part, int parts) const {
  const Dim offset = bytes_ + bytes_ * part / parts + number * kCacheLineBytes;
  kernel_.builder().prefetch(loop::address(as_pointer(position_, ElementType::u8), offset), true);
}

void StreamPrefetch::in_step(int step, int steps, std::int64_t distance) const {
  if (!kernel_.target().drops_prefetch_bursts) {
    if (step == 0) at_once();
    return;
  }
  const Dim pace = ceil_div(bytes_, steps);
  const auto prefetch = [&](const Dim& offset) {
    kernel_.builder().prefetch(loop::address(as_pointer(position_, ElementType::u8), offset + distance), true);
  };
  // One line further on has its page's address translated in time.
  constexpr std::int64_t kPagesAhead = 3;
  if (step == 0) prefetch(kPagesAhead * kPageBytes);
  if (pace.is_constant()) {
    const std::int64_t first = pace.constant() * step;
    for (std::int64_t i = round_up(first, kCacheLineBytes); i < first + pace.constant(); i += kCacheLineBytes)
      prefetch(i);
  } else {
    for (std::int64_t i = 0; i < ceil_div(most_bytes_, steps); i += kCacheLineBytes) prefetch(pace * step + i);
  }
}

}  // namespace planish::kernels
