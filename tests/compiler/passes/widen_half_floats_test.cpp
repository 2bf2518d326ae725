#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(WidenHalfFloats, ComputesInF32AndRoundsOnlyTheOutput) {
  Case network(0);
  const Value x = network.input({4}, ElementType::f16);
  network.output(x * x + x);
  // The interpreter leaves an output of f16 unrounded unless a cast rounds it.
  EXPECT_TRUE(rewrites(pass_named("widen_half_floats"), network, R"(
    %in0: f16[4] = input
    %0: f16[4] = mul(%in0, %in0)
    %1: f16[4] = add(%0, %in0)
    output out0 = %1
  )",
                       R"(
    %in0: f16[4] = input
    %0: f32[4] = cast(%in0)
    %1: f32[4] = mul(%0, %0)
    %2: f32[4] = add(%1, %0)
    %3: f16[4] = cast(%2)
    output out0 = %3
  )",
                       0x1p-11));
}

TEST(WidenHalfFloats, LeavesHalvesThatAreOnlyMoved) {
  Case network(0);
  network.output(ops::transpose(network.input({2, 3}, ElementType::f16), {1, 0}));
  EXPECT_TRUE(keeps(pass_named("widen_half_floats"), network, R"(
    %in0: f16[2,3] = input
    %0: f16[3,2] = transpose(%in0, order=[1,0])
    output out0 = %0
  )"));
}

}  // namespace planish::test
