#include "api/array/memory.h"

#include <atomic>

#include "planish/array.h"

namespace planish {
namespace {

std::atomic<std::size_t> active;
std::atomic<std::size_t> peak;

}  // namespace

lazy::Memory lazy::adopt(Buffer buffer) {
  const std::size_t now = active += buffer.size();
  for (std::size_t most = peak; most < now && !peak.compare_exchange_weak(most, now);) {
  }
  std::byte* data = buffer.mutable_data();
  return {data, [held = std::move(buffer)](std::byte* /*data*/) { active -= held.size(); }};
}

std::size_t get_active_memory() { return active; }
std::size_t get_peak_memory() { return peak; }
void reset_peak_memory() { peak = 0; }

}  // namespace planish
