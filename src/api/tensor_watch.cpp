#include "api/tensor_watch.h"

#include <condition_variable>
#include <deque>
#include <future>

namespace planish::detail {
namespace {

/// Carries the numbers of the tensors that were read from the working thread to the caller's.
class ReadQueue {
 public:
  /// Throws Cancelled once the queue is closed, which is what stops the work.
  void push(std::size_t tensor) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) throw Cancelled();
    tensors_.push_back(tensor);
    changed_.notify_one();
  }

  /// Waits for a number. Gives nothing once the queue is closed and empty.
  std::optional<std::size_t> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !tensors_.empty(); });
    if (tensors_.empty()) return std::nullopt;
    const std::size_t tensor = tensors_.front();
    tensors_.pop_front();
    return tensor;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::size_t> tensors_;
  bool is_closed_ = false;
};

struct CloseQueue {
  void operator()(ReadQueue* queue) const { queue->close(); }
};
using QueueCloser = std::unique_ptr<ReadQueue, CloseQueue>;

}  // namespace

io::ProgressMeter watch_tensors(importer::models::LanguageSource& model, const ProgressCallback& progress,
                                const std::function<void()>& work) {
  io::ProgressMeter meter(progress, model.file().tensors().size(), model.file().byte_count());
  if (!progress) {
    work();
    return meter;
  }
  meter.header_read();
  meter.memory_reserved();

  const auto queue = std::make_shared<ReadQueue>();
  model.after_each_read([queue](std::size_t tensor) { queue->push(tensor); });
  const std::vector<io::LazyTensor>& tensors = model.file().tensors();
  std::vector<bool> is_reported(tensors.size());
  const auto report_once = [&](std::size_t i) {
    if (!is_reported[i]) meter.whole_tensor(model.own_name(tensors[i]), tensors[i].byte_count());
    is_reported[i] = true;
  };

  std::future<void> worked = std::async(std::launch::async, [&] {
    const QueueCloser at_end(queue.get());
    work();
  });
  // If the callback throws, this stops the work before `worked` waits for it.
  const QueueCloser on_error(queue.get());
  while (const std::optional<std::size_t> tensor = queue->pop()) report_once(*tensor);
  worked.get();
  for (std::size_t i = 0; i < tensors.size(); ++i) report_once(i);
  return meter;
}

}  // namespace planish::detail
