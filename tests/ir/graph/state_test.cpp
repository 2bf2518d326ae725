#include "ir/graph/state.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/random.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"

namespace planish::graph {
namespace {

constexpr std::int64_t kPagesOfThree = 4;

/// Writes a row of ones to each of the places that its two inputs name, in pages of three positions.
GraphPtr writer_of_rows() {
  auto graph = std::make_unique<Graph>();
  const Shape rows{Dim::symbol("n")};
  const Value units = graph->add_input("units", {ElementType::i64, rows});
  const Value offsets = graph->add_input("offsets", {ElementType::i64, rows});
  const Value state = ops::declare_state(*graph, "state", StatePool::pages, {ElementType::f32, {3}});
  ops::commit_state(ops::write_rows(state, ops::filled(*graph, ElementType::f32, rows, 1), {units, offsets}, 1));
  return graph;
}

}  // namespace

TEST(StateWrites, AreRefusedExactlyIfTwoRowsShareAPlace) {
  const GraphPtr graph = writer_of_rows();
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const std::int64_t count = trial % 7;
    Extents units(count);
    Extents offsets(count);
    std::set<std::pair<std::int64_t, std::int64_t>> places;
    for (std::int64_t row = 0; row < count; ++row)
      places.emplace(units[row] = random.below(kPagesOfThree), offsets[row] = random.below(3));
    const std::vector inputs{HostTensor::of(ElementType::i64, {count}, units),
                             HostTensor::of(ElementType::i64, {count}, offsets)};
    SessionState session{.pool_sizes = {{StatePool::pages, kPagesOfThree}}};
    if (std::ssize(places) < count) {
      EXPECT_THROW(interpret(*graph, inputs, session), UserError) << trial;
    } else {
      interpret(*graph, inputs, session);
      EXPECT_EQ(std::ranges::count(session.tensors.at("state").values<float>(), 1), count) << trial;
    }
  }
}

TEST(StateWrites, AreCheckedWithoutComparingAllPairsOfRows) {
  const GraphPtr graph = writer_of_rows();
  for (const Node* node : live_nodes(*graph))
    EXPECT_LE(product(node->types[0].shape).evaluate({{"n", 1000}, {"$pages", 1}}), 1000) << node->op->name;
}

}  // namespace planish::graph
