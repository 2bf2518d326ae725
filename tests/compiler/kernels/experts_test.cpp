#include "ir/layers/experts.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ir/graph/interpreter.h"
#include "ir/layers/activations.h"
#include "support/guarded_run.h"

namespace planish::test {
namespace {

constexpr std::int64_t kExpertCount = 7;
constexpr std::int64_t kExpertWidth = 33;
constexpr std::int64_t kExpertHidden = 17;

/// One expert's matrix times `x`, in plain loops.
std::vector<double> times_expert(const HostTensor& matrices, std::int64_t expert, const std::vector<double>& x) {
  std::vector<double> y(matrices.shape()[1]);
  const float* row = &matrices.values<float>()[expert * y.size() * x.size()];
  for (double& each : y) {
    each = std::inner_product(x.begin(), x.end(), row, 0.0);
    row += x.size();
  }
  return y;
}

/// A mixture of SwiGLU experts for one token, as transformers writes it. `weights` has gate, up, down and down's
/// biases.
std::vector<double> plain_mixture(const std::vector<double>& x, std::span<const float> logits,
                                  const std::vector<HostTensor>& weights, std::int64_t k, bool renormalize) {
  std::vector<std::int64_t> order(kExpertCount);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::int64_t expert) { return logits[expert]; });
  double total = 0;
  for (std::int64_t i = 0; i < (renormalize ? k : kExpertCount); ++i) total += std::exp(logits[order[i]]);
  std::vector<double> y(kExpertWidth);
  for (const std::int64_t expert : std::span(order).first(k)) {
    const std::vector<double> gates = times_expert(weights[0], expert, x);
    std::vector<double> hidden = times_expert(weights[1], expert, x);
    for (std::int64_t i = 0; i < kExpertHidden; ++i) hidden[i] *= gates[i] / (1 + std::exp(-gates[i]));
    const std::vector<double> result = times_expert(weights[2], expert, hidden);
    for (std::int64_t i = 0; i < kExpertWidth; ++i)
      y[i] += (result[i] + weights[3].values<float>()[expert * kExpertWidth + i]) * std::exp(logits[expert]) / total;
  }
  return y;
}

}  // namespace

TEST(Experts, AreTheWeightedSumOfTheBestK) {
  struct Choice {
    std::int64_t rows;
    std::int64_t k;
    bool renormalize;
  };
  for (const auto [rows, k, renormalize] : {Choice{1, 2, true}, Choice{19, 3, false}}) {
    Case made(rows);
    made.sizes["rows"] = rows;
    const graph::Value x = made.input({Dim::symbol("rows"), kExpertWidth});
    const graph::Value logits = made.input({Dim::symbol("rows"), kExpertCount});
    const graph::Value gate = made.weight({kExpertCount, kExpertHidden, kExpertWidth}, 0.4);
    const graph::Value up = made.weight({kExpertCount, kExpertHidden, kExpertWidth}, 0.4);
    const graph::Value down = made.weight({kExpertCount, kExpertWidth, kExpertHidden}, 0.4);
    const graph::Value biases = made.weight({kExpertCount, kExpertWidth});
    const layers::ExpertRouting routing = layers::route_top_k(logits, k, renormalize);
    made.output(layers::mix_experts(x, routing, [&](graph::Value copies) {
      return layers::gated_mlp(copies, layers::expert_projection(routing, gate), layers::expert_projection(routing, up),
                               layers::expert_projection(routing, down, biases), layers::silu);
    }));
    EXPECT_THROW(layers::route_top_k(logits, kExpertCount + 1), UserError);

    const HostTensor& inputs = made.inputs[0].tensor;
    const HostTensor& scores = made.inputs[1].tensor;
    const HostTensor actual = graph::interpret(*made.graph, {inputs, scores})[0];
    const std::vector<HostTensor> weights{graph::precompute(gate), graph::precompute(up), graph::precompute(down),
                                          graph::precompute(biases)};
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::span<const float> token = inputs.values<float>().subspan(row * kExpertWidth, kExpertWidth);
      const std::vector<double> expected = plain_mixture(
          {token.begin(), token.end()}, scores.values<float>().subspan(row * kExpertCount), weights, k, renormalize);
      for (std::int64_t i = 0; i < kExpertWidth; ++i)
        ASSERT_NEAR(actual.values<float>()[row * kExpertWidth + i], expected[i], 1e-5) << "row " << row;
    }
    EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}));
  }
}

}  // namespace planish::test
