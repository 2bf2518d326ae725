#include "base/parallel.h"

#include <sched.h>

#include <algorithm>

#include "base/file.h"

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
  if (shares > 1) {
    const HeldSignals inherited;
    for (std::size_t share = 1; share < shares; ++share) others.push_back(std::async(run, share));
  }
  run(0);
  for (std::future<void>& other : others) other.get();
}

BackgroundTasks::~BackgroundTasks() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
}

void BackgroundTasks::add(std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back({std::move(task)});
    if (working_ + 1 >= usable_cores()) return;
    ++working_;
  }
  const HeldSignals inherited;
  // Where the system grants no more threads, the default policy leaves the work to `finish`.
  workers_.push_back(std::async([this] { work(); }));
}

void BackgroundTasks::work() {
  std::unique_lock lock(mutex_);
  while (!is_stopped_ && next_ < tasks_.size()) {
    Entry& task = tasks_[next_++];
    lock.unlock();
    try {
      task.run();
    } catch (...) {
      task.failure = std::current_exception();
    }
    lock.lock();
    if (task.failure) is_stopped_ = true;
  }
  --working_;
}

void BackgroundTasks::finish() {
  {
    const std::scoped_lock lock(mutex_);
    ++working_;
  }
  work();
  for (const std::future<void>& worker : workers_) worker.wait();
  for (const Entry& task : tasks_) {
    if (task.failure) std::rethrow_exception(task.failure);
  }
}

}  // namespace planish
