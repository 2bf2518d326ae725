// With a single row, as when a language model decodes a token, a small kernel costs more than its work. So a product by
// quantised weights then computes the norm before it, and a second product that only its epilogue reads, such as the
// gate of a gated layer. The number of rows may be free, so the absorbed kernels remain, and the host skips them.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels::gpu {

/// Sets the groups' `prologue`, `partner` and `is_absorbed`, if the target has a GPU.
std::vector<passes::Group> absorb_producers(const graph::Graph& graph, std::vector<passes::Group> groups,
                                            const KernelOptions& options);

/// Calls `generate`. If the kernel's group is absorbed, what that emits does not run for a single row.
std::string unless_absorbed(Kernel& kernel, const std::function<std::string(Kernel&)>& generate);

/// Computes the `prologue` of the kernel's group for the only row, in each block. `threads` is a multiple of a warp.
class Prologue : KernelWriter {
 public:
  Prologue(Kernel& kernel, Dim thread, std::int64_t threads)
      : KernelWriter(kernel), thread_(std::move(thread)), threads_(threads) {}

  /// Asks for the weights that the prologue reads.
  void prefetch() const;
  /// Makes each of the prologue's values a substitute of the kernel. All the block's threads must reach this code.
  void compute() const;

 private:
  loop::PrimExpr sum_of(graph::Value terms) const;

  Dim thread_;
  std::int64_t threads_;
};

}  // namespace planish::kernels::gpu
