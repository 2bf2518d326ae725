#include "verify/constants.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/convert.h"
#include "ir/graph/arithmetic.h"
#include "support/random_graph.h"

namespace planish::test {
namespace {

using namespace graph;

/// T5's buckets of relative positions. At a power of two, the unrounded value falls just short of a whole number.
Case position_buckets() {
  Case made(1);
  made.graph->label = "distances";
  const Value distances = ops::cast(ops::iota(*made.graph, 100), ElementType::f32) + 1;
  made.graph->label = "scaled";
  const Value scaled = ops::log(distances / 8) / std::log(16.0) * 8;
  made.graph->label = "buckets";
  const Value buckets = ops::cast(scaled, ElementType::i64);
  made.graph->label = "biased";
  made.output(made.input({100}) + ops::cast(buckets, ElementType::f32));
  return made;
}

HostTensor fold_without_rounding(Value value) {
  SizeValues none;
  std::map<Value, HostTensor> known;
  for (const Node* node : ancestors({value})) {
    std::vector<HostTensor> operands;
    operands.reserve(node->inputs.size());
    for (const Value input : node->inputs) operands.push_back(known.at(input));
    known[node->output()] = node->op->reference({*node, operands, none})[0];
  }
  return convert(known.at(value), value.dtype());
}

TEST(Constants, TheCompilersFoldingIsTheModels) {
  const verify::Constants found = verify::judge_constants(*position_buckets().graph, {});
  EXPECT_EQ(found.count, 1);
  EXPECT_TRUE(found.wrong.empty());
}

TEST(Constants, FoldingWithoutRoundingIsBlamedWhereItTipsADecision) {
  const verify::Constants found = verify::judge_constants(*position_buckets().graph, {}, fold_without_rounding);
  ASSERT_EQ(found.wrong.size(), 1U);
  EXPECT_EQ(found.wrong[0].name, "buckets");
  EXPECT_EQ(std::tuple(found.wrong[0].element, found.wrong[0].actual, found.wrong[0].expected), std::tuple(0, -5, -6));
}

TEST(Constants, AnImportersArithmeticOnSizesIsJudgedAtTheInputsSizes) {
  Graph graph;
  const Dim length = Dim::symbol("length");
  graph.add_output("y", graph.add_input("x", {ElementType::f32, {length}}));
  graph.label = "shrunk";
  graph.folds.push_back({ops::cast(ops::size_as(graph, length, ElementType::f32) * 0.7, ElementType::i64),
                         ops::size_as(graph, length * 69 / 100)});
  EXPECT_TRUE(verify::judge_constants(graph, {{"length", 2}}).wrong.empty());
  EXPECT_EQ(verify::judge_constants(graph, {{"length", 10}}).wrong.at(0).name, "shrunk");
}

}  // namespace
}  // namespace planish::test
