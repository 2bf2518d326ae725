// The generators for GPUs, whose kernels are launches. They know no dialect, only a Gpu's numbers.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels::gpu {

/// Chooses the generator for a kernel, and calls it.
std::string generate(Kernel& kernel);

/// True if `node` is a matmul or a convolution for `generate_product`, which takes f16 and bf16 operands without
/// widening them.
bool is_tiled(const graph::Node& node, const KernelOptions& options);
std::string generate_product(Kernel& kernel);

/// True if the anchor, a reduction, is worth several threads for each result.
bool suits_teams(const Kernel& kernel);
std::string generate_reduction(Kernel& kernel);

std::string generate_rows(Kernel& kernel);
std::string generate_attention(Kernel& kernel);

// Scatter, cumulative reductions and Fourier transforms are routines with loops for a CPU, so a GPU needs
// generators of its own.

std::string generate_scatter(Kernel& kernel);
std::string generate_compaction(Kernel& kernel);
std::string generate_cumulative(Kernel& kernel);
std::string generate_fourier(Kernel& kernel);

/// A `top_k` or an `argsort` node.
std::string generate_ranking(Kernel& kernel);
std::string generate_suppression(Kernel& kernel);

// On ops::StoredWeights.

std::string generate_stored_gather(Kernel& kernel);
std::string generate_stored_matmul(Kernel& kernel);

}  // namespace planish::kernels::gpu
