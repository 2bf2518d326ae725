#include "stand_ins/device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>

namespace stand_in {
namespace {

struct Allocation {
  char* pages;
  std::size_t page_bytes;
  std::size_t bytes;
};

struct State {
  std::recursive_mutex mutex;
  std::map<char*, Allocation, std::greater<>> allocations;
  std::size_t used = 0;
  int openings = 0;
  std::map<std::string, int> alive;
};

/// Never destroyed, since it is used until the process ends.
State& state() {
  static auto* const kState = new State();
  return *kState;
}

__attribute__((destructor)) void report_what_is_left() {
  for (const auto& [kind, number] : state().alive) {
    if (number != 0) log(fmt::format("left {} {}", kind, number));
  }
}

void protect(const Allocation& allocation) {
  mprotect(allocation.pages, allocation.page_bytes, state().openings > 0 ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void open_memory(int change) {
  state().openings += change;
  for (const auto& [start, allocation] : state().allocations) protect(allocation);
}

}  // namespace

void fail(const std::string& message) {
  fmt::print(stderr, "stand-in: {}\n", message);
  std::abort();
}

void log(const std::string& line) {
  if (const char* path = std::getenv("STAND_IN_LOG")) std::ofstream(path, std::ios::app) << line << '\n';
}

std::int64_t setting(const char* name, std::int64_t otherwise) {
  const char* value = std::getenv(name);
  return value ? std::stoll(value) : otherwise;
}

void count(const std::string& kind, int change) {
  require((state().alive[kind] += change) >= 0, "more " + kind + " are released than were made");
}

std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(state().mutex); }

char* allocate(std::size_t bytes) {
  require(bytes > 0, "an allocation of no bytes");
  if (state().used + bytes > static_cast<std::size_t>(setting("STAND_IN_MEMORY", std::int64_t{1} << 32)))
    return nullptr;
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t page_bytes = (bytes + page - 1) / page * page;
  char* pages =
      static_cast<char*>(mmap(nullptr, page_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) + page;
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, page_bytes);
  // Kernels count on this much of a device's alignment, and on no more.
  char* start = pages + (page_bytes - bytes) / 16 * 16;
  protect(state().allocations[start] = {pages, page_bytes, bytes});
  state().used += bytes;
  count("allocations", 1);
  return start;
}

void release(const void* start) {
  require(start && owner_of(start, 1) == start, "freeing what was not allocated");
  const Allocation allocation = state().allocations.extract(owner_of(start, 1)).mapped();
  const auto page = static_cast<std::size_t>(getpagesize());
  munmap(allocation.pages - page, allocation.page_bytes + 2 * page);
  state().used -= allocation.bytes;
  count("allocations", -1);
}

char* owner_of(const void* address, std::size_t bytes) {
  char* first = static_cast<char*>(const_cast<void*>(address));
  const auto found = state().allocations.lower_bound(first);
  return found != state().allocations.end() && first + bytes <= found->first + found->second.bytes ? found->first
                                                                                                   : nullptr;
}

void hide(const void* address, bool is_hidden) {
  const Allocation& allocation = state().allocations.at(owner_of(address, 0));
  mprotect(allocation.pages, allocation.page_bytes, is_hidden ? PROT_NONE : PROT_READ | PROT_WRITE);
}

void share_memory() { open_memory(1); }

void with_memory(const std::function<void()>& use) {
  open_memory(1);
  use();
  open_memory(-1);
}

}  // namespace stand_in
