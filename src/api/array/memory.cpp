#include "api/array/memory.h"

#include <unistd.h>

#include <atomic>
#include <deque>
#include <utility>

#include "base/fork.h"
#include "planish/array.h"

namespace planish {
namespace {

std::atomic<std::size_t> active;
std::atomic<std::size_t> peak;

/// Large buffers that arrays no longer need. New memory from the system costs more to clear and map than most
/// operations take to fill it.
class BufferCache {
 public:
  /// malloc keeps smaller blocks by itself.
  static constexpr std::size_t kSmallest = 1 << 17;

  /// Never destroyed, since arrays may outlive the other statics.
  static BufferCache& instance() {
    static auto& cache = *new BufferCache;
    return cache;
  }

  /// The newest buffer that is not much longer than `bytes`, which is the likeliest to be in the CPU's cache.
  Buffer take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    for (std::size_t i = buffers_.size(); i-- > 0;) {
      if (buffers_[i].size() < bytes || buffers_[i].size() - bytes > bytes / 4) continue;
      Buffer found = std::move(buffers_[i]);
      buffers_.erase(buffers_.begin() + static_cast<std::ptrdiff_t>(i));
      bytes_ -= found.size();
      return found;
    }
    return {};
  }

  void keep(Buffer buffer) {
    const std::scoped_lock lock(mutex_);
    if (buffer.size() > limit_) return;
    bytes_ += buffer.size();
    buffers_.push_back(std::move(buffer));
    shrink_to(limit_);
  }

  std::size_t set_limit(std::size_t limit) {
    const std::scoped_lock lock(mutex_);
    shrink_to(limit);
    return std::exchange(limit_, limit);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
  }

  std::size_t bytes() const { return bytes_; }

 private:
  void shrink_to(std::size_t most) {
    constexpr std::size_t kMostBuffers = 64;
    for (; bytes_ > most || buffers_.size() > kMostBuffers; buffers_.pop_front()) bytes_ -= buffers_.front().size();
  }

  BriefMutex mutex_;
  std::deque<Buffer> buffers_;  ///< The oldest first.
  std::atomic<std::size_t> bytes_ = 0;
  std::size_t limit_ = std::min<std::size_t>(512 << 20, ::sysconf(_SC_PHYS_PAGES) / 32 * ::sysconf(_SC_PAGESIZE));
};

/// The deleter of a block of memory, which also counts the loans of that block.
struct Block {
  void operator()(std::byte* /*data*/) {
    active -= bytes;
    if (is_reusable) BufferCache::instance().keep(std::move(buffer));
  }

  Buffer buffer;
  std::size_t bytes;
  bool is_reusable;
  std::uint64_t loans_begun = 0;
  std::uint64_t loans_ended = 0;
};

lazy::Memory counted(Buffer buffer, std::size_t bytes, bool is_reusable) {
  const std::size_t now = active += bytes;
  for (std::size_t most = peak; most < now && !peak.compare_exchange_weak(most, now);) {
  }
  std::byte* data = buffer.mutable_data();
  return {data, Block{std::move(buffer), bytes, is_reusable}};
}

Buffer large_buffer(std::size_t bytes) {
  if (Buffer cached = BufferCache::instance().take(bytes); cached.size() > 0) return cached;
  try {
    return Buffer::allocate(bytes);
  } catch (const std::bad_alloc&) {
    clear_cache();
    return Buffer::allocate(bytes);
  }
}

}  // namespace

lazy::Memory lazy::adopt(Buffer buffer) {
  const std::size_t bytes = buffer.size();
  return counted(std::move(buffer), bytes, false);
}

lazy::Memory lazy::allocate(std::size_t bytes) {
  return bytes < BufferCache::kSmallest ? adopt(Buffer::allocate(bytes)) : counted(large_buffer(bytes), bytes, true);
}

lazy::Memory lazy::lend(const Memory& memory) {
  auto* const block = std::get_deleter<Block>(memory);
  if (!block) return memory;
  ++std::atomic_ref(block->loans_begun);
  return {memory.get(), [memory, block](std::byte* /*data*/) { ++std::atomic_ref(block->loans_ended); }};
}

std::optional<std::uint64_t> lazy::version_of(const Memory& memory) {
  auto* const block = std::get_deleter<Block>(memory);
  if (!block) return std::nullopt;
  const std::uint64_t ended = std::atomic_ref(block->loans_ended);
  return ended == std::atomic_ref(block->loans_begun) ? std::optional(ended) : std::nullopt;
}

std::size_t get_active_memory() { return active; }
std::size_t get_peak_memory() { return peak; }
void reset_peak_memory() { peak = 0; }
std::size_t get_cache_memory() { return BufferCache::instance().bytes(); }
std::size_t set_cache_limit(std::size_t bytes) { return BufferCache::instance().set_limit(bytes); }
void clear_cache() { BufferCache::instance().clear(); }

}  // namespace planish
