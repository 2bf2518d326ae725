#include "compiler/passes/passes.h"
#include "ir/graph/state.h"
#include "ir/layers/attention.h"
#include "support/pass_check.h"

namespace planish::test {

TEST(LowPrecisionState, AKvCacheBecomesF16WhereTheModelAllowsIt) {
  Case made(1);
  const graph::Value x = made.input({3, 2, 4});
  const layers::SequenceRows rows = ops::sequence_rows(*made.graph, 3);
  made.output(layers::cached_attention("a", x, x, x, rows, {.cache = ElementType::f16}));
  made.output(layers::cached_attention("b", x, x, x, rows, {}));
  // The checks of the sequence inputs are long, so only the lines of the states are shown.
  const auto states_of = [](const graph::Graph& graph) {
    std::string text;
    for (const graph::Node* node : live_nodes(graph)) {
      if (node->op == &ops::kWriteRows) text += node->label + ": " + node->types[0].str() + "\n";
    }
    return text;
  };
  EXPECT_TRUE(same_text(states_of(*made.graph), R"(
    a.keys: f32[$pages,2,4,64]
    a.values: f32[$pages,2,64,4]
    b.keys: f32[$pages,2,4,64]
    b.values: f32[$pages,2,64,4])"));
  EXPECT_TRUE(same_text(states_of(*passes::low_precision_state(*made.graph)), R"(
    a.keys: f16[$pages,2,4,64]
    a.values: f16[$pages,2,64,4]
    b.keys: f32[$pages,2,4,64]
    b.values: f32[$pages,2,64,4])"));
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
