#include "ir/layers/experts.h"

#include "base/error.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/ranking.h"
#include "ir/graph/stored_weights.h"

namespace planish::layers {

using graph::Value;

ExpertRouting route_top_k(Value logits, std::int64_t k, bool renormalize) {
  if (const std::int64_t count = logits.dim(1).constant(); k < 1 || k > count)
    throw UserError("cannot route each token to {} of {} experts; expected 1 to {}", k, count, count);
  const Value experts = ops::top_k(-logits, 1, k, false);
  if (renormalize) return {experts, ops::softmax(ops::take(logits, experts, 1), {1})};
  return {experts, ops::take(ops::softmax(logits, {1}), experts, 1)};
}

UnaryLayer expert_projection(const ExpertRouting& routing, Value matrices, Value biases) {
  return [experts = routing.experts, matrices, biases](Value x) {
    const Value y = ops::matmul(x, ops::StoredWeights{matrices, experts});
    return biases ? y + ops::gather(biases, experts) : y;
  };
}

Value mix_experts(Value x, const ExpertRouting& routing, const UnaryLayer& expert) {
  const Value copies = ops::broadcast(ops::with_axis(x, 1), {x.dim(0), routing.experts.dim(1), x.dim(1)});
  return ops::without_axis(ops::sum(expert(copies) * ops::with_axis(routing.weights, 2), {1}), 1);
}

}  // namespace planish::layers
