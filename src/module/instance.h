#pragma once

#include <mutex>

#include "loader/library.h"
#include "planish/ndarray.h"

namespace planish {

/// Code with its weights, and as many sessions as have ever been needed at once. Safe in any thread.
class Instance {
 public:
  Instance(loader::Code code, Buffer parameters, int threads);

  /// The arrays have the right types and number. Without `destinations`, the outputs get new memory.
  std::vector<NDArray> run(const std::vector<NDArray>& inputs, const std::vector<NDArray>* destinations);

 private:
  std::unique_ptr<loader::Session> take_session();

  loader::Library library_;
  int threads_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<loader::Session>> idle_;
};

}  // namespace planish
