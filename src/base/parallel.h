#pragma once

#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

namespace planish {

/// Calls `work(first, count)` on shares of `total` items, one for each core that this process may use, so long as
/// every share has at least `least` items. Exceptions come back to the caller.
void share_out(std::size_t total, std::size_t least, const std::function<void(std::size_t, std::size_t)>& work);

/// Runs tasks on the other cores that this process may use, while the caller does something else. The caller then takes
/// its share of those that are left. Tasks start in order, and run under the caller's ForkDelay.
class BackgroundTasks {
 public:
  BackgroundTasks() = default;
  BackgroundTasks(const BackgroundTasks&) = delete;
  BackgroundTasks& operator=(const BackgroundTasks&) = delete;
  /// Starts no more tasks, and waits for those that are running.
  ~BackgroundTasks();

  void add(std::function<void()> task);
  /// Returns when all tasks are done. If any threw, the later ones may not have run, and the exception of the one that
  /// was added first comes back, whatever the timing was.
  void finish();

 private:
  struct Entry {
    std::function<void()> run;
    std::exception_ptr failure = {};
  };

  void work();

  std::mutex mutex_;
  std::deque<Entry> tasks_;
  std::size_t next_ = 0;
  std::size_t working_ = 0;  ///< A worker ends when it finds no task, so none ever waits.
  bool is_stopped_ = false;
  std::vector<std::future<void>> workers_;  ///< Last, so that the workers end before the other members do.
};

}  // namespace planish
