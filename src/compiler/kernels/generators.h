// Each generator writes the body of a kernel and returns a short description of how it works.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Chooses the generator for a kernel, and calls it.
std::string generate(Kernel& kernel);

/// Generates any group from the tensor expressions of its nodes.
std::string generate_generic(Kernel& kernel);

/// Generates an opaque node from the loops that it brings.
std::string generate_routine(Kernel& kernel);

/// A write_rows node, on a CPU or a GPU. The result is the buffer that holds the state already.
std::string generate_state_write(Kernel& kernel);

/// A group that is computed a row at a time.
std::string generate_rows(Kernel& kernel);

std::string generate_attention(Kernel& kernel);
/// A cache's update and the delta rule are generated for CPUs and GPUs alike.
std::string generate_cache_update(Kernel& kernel);
std::string generate_delta_rule(Kernel& kernel);

/// `matmul` and `gather` on ops::StoredWeights, which have no tensor expression.
std::string generate_stored_matmul(Kernel& kernel);
std::string generate_stored_gather(Kernel& kernel);
/// A matmul on stored `weights` that have a `Quantization`, or that kernels take as words.
std::string generate_block_product(Kernel& kernel, graph::Value weights);

// The tuned generators work on channel counts that are fixed and not zero. Matmul and the direct convolution take f32,
// f64 and i32, and the others f32.

std::string generate_matmul(Kernel& kernel);
std::string generate_direct_conv(Kernel& kernel);

/// The share of a direct convolution's taps that it computes. That is below 1 only where so many fall into the padding
/// that the kernel tests for them and skips them.
double share_of_taps_computed(const graph::Node& conv);

struct WinogradForm {
  int patch_size;            ///< The m of F(m x m, r x r).
  int run_time_axes = 0;     ///< The number of the filter's axes that are transformed at run time, not when packing.
  bool takes_words = false;  ///< The transformed inputs and filters are rounded to 16-bit integers.
  double cycles = 0;         ///< The cost model's estimate.
};
/// The forms of Winograd's algorithm that can compute a convolution, the fastest first.
std::vector<WinogradForm> winograd_forms(const graph::Node& conv, const KernelOptions& options, bool allows_words);
std::string generate_winograd(Kernel& kernel, const WinogradForm& form);

/// Depthwise convolutions and pools, which treat each channel alone.
bool suits_channelwise(const graph::Node& node);
std::string generate_channelwise(Kernel& kernel);

/// About how much work makes it worth handing a task to a thread.
constexpr std::int64_t kTaskCycles = 6000;

}  // namespace planish::kernels
