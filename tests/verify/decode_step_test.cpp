// `verify` on a decode step, with faults planted in the kernels that write and read the KV cache.
#include <gtest/gtest.h>

#include "ir/graph/arithmetic.h"
#include "ir/layers/attention.h"
#include "support/random_graph.h"
#include "verify/compare.h"
#include "verify/layers.h"

namespace planish::test {
namespace {

/// The interpreter takes this for a reshape, but the kernel that reads through it gets the heads in reverse.
const graph::OpDef& reshape_with_wrong_heads() {
  static const graph::OpDef kOp = [] {
    graph::OpDef op = ops::kReshape;
    op.name = "wrong_reshape";
    op.source_index = [](const graph::Node& node, const Shape& index) {
      return ops::kReshape.source_index(node, {index[0], node.types[0].shape[1] - 1 - index[1], index[2]});
    };
    return op;
  }();
  return kOp;
}

/// Two blocks of attention with a GQA group of two. `faulty` is the projection whose heads are read wrongly.
Case tiny_decoder(const std::string& faulty) {
  constexpr std::int64_t kVocabulary = 50;
  constexpr std::int64_t kDepth = 16;
  Case made(1);
  graph::Graph& graph = *made.graph;
  const graph::Value tokens = graph.add_input("tokens", {ElementType::i64, {Dim::symbol("tokens")}});
  const graph::Value wanted = graph.add_input("logits_at", {ElementType::i64, {Dim::symbol("wanted")}});
  const Dim& count = tokens.dim(0);
  graph.require_at_most(ops::past_length(graph) + count, 200, "the context is full");
  const ops::SequenceRows rows = ops::sequence_rows(graph, count);
  graph::Value x = ops::gather(made.weight({kVocabulary, 4 * kDepth}), tokens);
  for (const std::string block : {"first", "second"}) {
    const auto heads = [&](const std::string& name, std::int64_t number) {
      graph.label = fmt::format("{}.project_{}", block, name);
      const graph::Value flat = ops::matmul(x, made.weight({4 * kDepth, number * kDepth}, 0.3));
      const graph::OpDef* reshape =
          fmt::format("{}.{}", block, name) == faulty ? &reshape_with_wrong_heads() : &ops::kReshape;
      return graph.add({reshape, {flat}, {{graph::kShapeAttr, Shape{count, number, kDepth}}}}).output();
    };
    const std::array projected{heads("queries", 4), heads("keys", 2), heads("values", 2)};
    graph.label = block + ".attention";
    const graph::Value attended =
        layers::cached_attention(block, projected[0], projected[1], projected[2], rows, {.cache = ElementType::f16});
    graph.label = block + ".residual";
    x = x + ops::reshape(attended, x.shape());
  }
  graph.label = "output";
  graph.add_output("logits", ops::matmul(ops::gather(x, wanted), made.weight({4 * kDepth, kVocabulary})));
  return made;
}

std::vector<std::string> blamed_in_decode_step(const std::string& faulty) {
  const Case made = tiny_decoder(faulty);
  const verify::TrialInputs trial = verify::decode_step(*made.graph);
  EXPECT_EQ(trial.prefill.at(0).tensor.size(), 131);
  EXPECT_EQ(trial.inputs.at(0).tensor.size(), 1);
  std::vector<std::string> names;
  for (const verify::LayerVerdict& layer :
       verify::judge_layers(*made.graph, compiler::optimize(*made.graph), {}, trial, 1, false)) {
    if (!layer.objection.empty()) names.push_back(layer.name);
  }
  return names;
}

TEST(DecodeStep, OnlyTheKernelWithTheFaultIsBlamed) {
  using Names = std::vector<std::string>;
  EXPECT_EQ(blamed_in_decode_step(""), Names());
  EXPECT_EQ(blamed_in_decode_step("second.queries"), Names{"second.attention"});
  EXPECT_EQ(blamed_in_decode_step("first.keys"), Names{"first.keys"});
  EXPECT_EQ(blamed_in_decode_step("second.values"), Names{"second.values"});
}

}  // namespace
}  // namespace planish::test
