#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace planish {
namespace {

std::size_t usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

void share_out(std::size_t total, std::size_t least, const std::function<void(std::size_t, std::size_t)>& work) {
  const std::size_t shares = total < 2 * least ? 1 : std::min(total / least, usable_cores());
  const auto run = [&](std::size_t share) {
    const std::size_t first = total * share / shares;
    work(first, total * (share + 1) / shares - first);
  };
  std::vector<std::future<void>> others;
  for (std::size_t share = 1; share < shares; ++share) others.push_back(std::async(run, share));
  run(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace planish
