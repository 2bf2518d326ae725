#include "api/array/threads.h"

#include <algorithm>
#include <exception>
#include <vector>

#include "planish/runtime.h"
#include "runtime/os/cpu.h"

namespace planish::lazy {

void in_shares(std::int64_t total, std::int64_t least, const std::function<void(std::int64_t, std::int64_t)>& work) {
  static const std::int64_t kThreads = planish_rt_available_cpus();
  const std::int64_t shares = std::min(total / least, kThreads);
  if (shares < 2) {
    work(0, total);
    return;
  }
  std::vector<std::exception_ptr> errors(shares);
  auto run = [&](std::int64_t share) {
    try {
      const std::int64_t first = total * share / shares;
      work(first, total * (share + 1) / shares - first);
    } catch (...) {
      errors[share] = std::current_exception();
    }
  };
  const planish_task task = [](void* closure, std::int64_t share, std::int64_t /*worker*/) {
    (*static_cast<decltype(run)*>(closure))(share);
  };
  const planish_host& host = *planish_runtime_host();
  host.parallel_for(host.user, task, &run, shares, kThreads);
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace planish::lazy
