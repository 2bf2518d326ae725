#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(SinkReshapes, BringsAnActivationNextToItsMatmul) {
  Case network(0);
  const Value x = network.input({6, 4});
  network.output(ops::tanh(ops::reshape(ops::matmul(x, network.weight({4, 5})), {2, 3, 5})));
  EXPECT_TRUE(rewrites(pass_named("sink_reshapes"), network, R"(
    %in0: f32[6,4] = input
    @w1: f32[4,5] = parameter
    %0: f32[6,5] = matmul(%in0, @w1)
    %1: f32[2,3,5] = reshape(%0)
    %2: f32[2,3,5] = tanh(%1)
    output out0 = %2
  )",
                       R"(
    %in0: f32[6,4] = input
    @w1: f32[4,5] = parameter
    %0: f32[6,5] = matmul(%in0, @w1)
    %1: f32[6,5] = tanh(%0)
    %2: f32[2,3,5] = reshape(%1)
    output out0 = %2
  )"));
}

TEST(SinkReshapes, LeavesOneWhoseReaderHasAnotherFullOperand) {
  Case network(0);
  const Value x = network.input({6, 4});
  const Value other = network.input({2, 3, 5});
  network.output(ops::reshape(ops::matmul(x, network.weight({4, 5})), {2, 3, 5}) + other);
  EXPECT_TRUE(keeps(pass_named("sink_reshapes"), network, R"(
    %in0: f32[6,4] = input
    %in1: f32[2,3,5] = input
    @w2: f32[4,5] = parameter
    %0: f32[6,5] = matmul(%in0, @w2)
    %1: f32[2,3,5] = reshape(%0)
    %2: f32[2,3,5] = add(%1, %in1)
    output out0 = %2
  )"));
}

}  // namespace planish::test
