// Compiles, keeps and calls the kernels of lazy arrays. Only evaluation may use these, under its lock.
#pragma once

#include "api/array/node.h"
#include "run/library.h"

namespace planish::lazy {

struct LoadedKernel {
  /// Without `parameters`, the code uses its own weights.
  explicit LoadedKernel(run::Code code, Buffer parameters = {});

  run::Library library;
  run::Session session;
};

/// One call of a graph with one output.
class KernelCall {
 public:
  /// `key` identifies the graph. `build` is called only the first time that the process meets the key.
  KernelCall(const std::string& key, const std::function<graph::GraphPtr()>& build);
  explicit KernelCall(LoadedKernel& kernel) : kernel_(kernel) {}

  /// Sets the next of the graph's inputs.
  void add_input(void* data, const Extents& shape);
  /// Returns the output, which is written to `result` if that is given.
  Memory run(std::size_t bytes, Memory result = {});

 private:
  LoadedKernel& kernel_;
  std::int64_t num_inputs_ = 0;
};

/// Runs a node that `compiled` made.
Memory run_compiled(const LazyNode& node);

}  // namespace planish::lazy
