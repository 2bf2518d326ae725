// A mixture of experts (MoE): top-k routing, over matmul's expert index.
#pragma once

#include <cstdint>

#include "ir/layers/mlp.h"

namespace planish::layers {

/// Which experts each row uses, best first, and the weight of each one's result.
struct ExpertRouting {
  graph::Value experts;  ///< i64[rows, k]
  graph::Value weights;  ///< f32[rows, k]
};

/// Chooses the `k` largest of each row of the router's `logits`, f32[rows, experts]. Of equal ones the first wins. The
/// weights are a softmax over the chosen experts if `renormalize`, and otherwise their shares of a softmax over all.
ExpertRouting route_top_k(graph::Value logits, std::int64_t k, bool renormalize = true);

/// Projects f32[rows, k, inputs] by each chosen expert's matrix of the stored `matrices`, [experts, outputs, inputs].
/// `biases` is f32[experts, outputs], or missing.
UnaryLayer expert_projection(const ExpertRouting& routing, graph::Value matrices, graph::Value biases = {});

/// The weighted sum of the chosen experts' results for `x`, f32[rows, width]. `expert` gets a copy of each row for each
/// choice, [rows, k, width], and is typically a `gated_mlp` of three `expert_projection`s.
graph::Value mix_experts(graph::Value x, const ExpertRouting& routing, const UnaryLayer& expert);

}  // namespace planish::layers
