#include "ir/graph/attention.h"
#include "ir/graph/sequences.h"
#include "support/pass_check.h"

namespace planish::test {

using graph::Value;

TEST(LowPrecisionState, OnlyAStateThatAllowsItBecomesF16) {
  Case made(1);
  graph::Graph& graph = *made.graph;
  const Value x = made.input({3, 2, 4});
  // The nodes are added bare, since `sequence_rows` and `write_rows` would add dozens of lines of checks.
  const auto sequence_input = [&](const std::string& name, const Shape& shape) {
    return graph.add({&ops::kSequenceInput, {}, {{graph::kNameAttr, name}, {graph::kShapeAttr, shape}}}).output();
  };
  const Value positions = sequence_input("positions", {3});
  const Value zeros = sequence_input("sequences", {3});
  const auto cache = [&](const std::string& name, const Shape& page, int axis, ElementType low_precision) {
    const Value state = ops::declare_state(graph, name, graph::StatePool::pages, {x.dtype(), page}, low_precision);
    const Value written =
        graph.add({&ops::kWriteRows, {state, x, zeros, positions}, {{graph::kAxisAttr, axis}}}).output();
    ops::commit_state(written);
    return written;
  };
  const ops::AttentionOperands operands{.queries = made.input({1, 2, 3, 4}),
                                        .keys = cache("keys", {2, 4, 64}, 3, ElementType::f16),
                                        .values = cache("values", {2, 64, 4}, 2, ElementType::f32),
                                        .sequences = zeros,
                                        .block_table = sequence_input("block_table", {1, 1})};
  made.output(ops::attention(operands, [](Value products, const ops::Capture&) { return products; }));
  EXPECT_TRUE(rewrites(pass_named("low_precision_state"), made, R"(
    require 1 <= $pages
    %in0: f32[3,2,4] = input
    %in1: f32[1,2,3,4] = input
    %positions: i64[3] = sequence_input
    %sequences: i64[3] = sequence_input
    %keys: f32[$pages,2,4,64] = state(may_narrow_to=f16)
    %0: f32[$pages,2,4,64] = write_rows(%keys, %in0, %sequences, %positions, axis=3)
    %1: f32[$pages,2,4,64] = commit_state(%0)
    %values: f32[$pages,2,64,4] = state
    %2: f32[$pages,2,64,4] = write_rows(%values, %in0, %sequences, %positions, axis=2)
    %3: f32[$pages,2,64,4] = commit_state(%2)
    %block_table: i64[1,1] = sequence_input
    %4: f32[1,2,3,4] = attention(%in1, %0, %2, %sequences, %block_table, with="sequences block_table") {
      %products: f32[1,2,3,64] = input
      yield %products
    }
    output out0 = %4
  )",
                       R"(
    require 1 <= $pages
    %in0: f32[3,2,4] = input
    %in1: f32[1,2,3,4] = input
    %positions: i64[3] = sequence_input
    %sequences: i64[3] = sequence_input
    %keys: f16[$pages,2,4,64] = state(may_narrow_to=f16)
    %0: f16[$pages,2,4,64] = write_rows(%keys, %in0, %sequences, %positions, axis=3)
    %1: f16[$pages,2,4,64] = commit_state(%0)
    %values: f32[$pages,2,64,4] = state
    %2: f32[$pages,2,64,4] = write_rows(%values, %in0, %sequences, %positions, axis=2)
    %3: f32[$pages,2,64,4] = commit_state(%2)
    %block_table: i64[1,1] = sequence_input
    %4: f32[1,2,3,4] = attention(%in1, %0, %2, %sequences, %block_table, with="sequences block_table") {
      %products: f32[1,2,3,64] = input
      yield %products
    }
    output out0 = %4
  )",
                       1e-3));
}

TEST(LowPrecisionState, LeavesAGraphWithoutState) {
  Case made(1);
  made.output(ops::relu(made.input({3})));
  EXPECT_TRUE(keeps(pass_named("low_precision_state"), made, R"(
    %in0: f32[3] = input
    %0: f32[3] = maximum(%in0, 0)
    output out0 = %0
  )"));
}

}  // namespace planish::test
