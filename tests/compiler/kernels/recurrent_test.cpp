// The recurrent layers' kernels against the interpreter. The model families' tests hold that to transformers.
#include "ir/layers/recurrent.h"

#include "ir/graph/arithmetic.h"
#include "support/guarded_run.h"

namespace planish::test {
namespace {

class RecurrentLayers : public OnEachTarget {};

TEST_P(RecurrentLayers, AgreeWithTheInterpreter) {
  Case made(1);
  made.sizes["n"] = 21;
  const Dim count = Dim::symbol("n");
  const graph::Value x = made.input({count, 45});
  const ops::SequenceRows rows = ops::sequence_rows(*made.graph, count);
  for (const std::int64_t width : {1, 2, 4})
    made.output(layers::causal_convolution(fmt::format("taps{}", width), x, made.weight({45, width}), rows));
  for (const std::int64_t length : {5, 45, 64}) {
    const layers::DeltaNetHeads heads{made.input({count, 2, 9}), made.input({count, 2, 9}) * 0.2,
                                      made.input({count, 6, length}), -ops::abs(made.input({count, 6})),
                                      ops::sigmoid(made.input({count, 6}))};
    made.output(layers::gated_delta_rule(fmt::format("matrices{}", length), heads, rows));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-5, {"a panel at a time"}));
}

INSTANTIATE_TEST_SUITE_P(Targets, RecurrentLayers, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace
}  // namespace planish::test
