#include "api/array/memory.h"

#include <atomic>

#include "planish/array.h"

namespace planish {
namespace {

std::atomic<std::size_t> active;
std::atomic<std::size_t> peak;

class Counted {
 public:
  explicit Counted(Buffer buffer) : buffer_(std::move(buffer)) {
    const std::size_t now = active += buffer_.size();
    for (std::size_t most = peak; most < now && !peak.compare_exchange_weak(most, now);) {
    }
  }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { active -= buffer_.size(); }

  std::byte* data() { return buffer_.mutable_data(); }

 private:
  Buffer buffer_;
};

}  // namespace

lazy::Memory lazy::adopt(Buffer buffer) {
  const auto counted = std::make_shared<Counted>(std::move(buffer));
  return {counted, counted->data()};
}

std::size_t get_active_memory() { return active; }
std::size_t get_peak_memory() { return peak; }
void reset_peak_memory() { peak = 0; }

}  // namespace planish
