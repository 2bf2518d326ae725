#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(FoldChannelScales, MovesAScaleIntoTheWeightsAndTheBias) {
  Case network(0);
  const Value x = network.input({2, 4});
  const Value layer = ops::matmul(x, network.weight({4, 3}));
  const Value biased = layer + network.weight({1, 3});
  network.output(biased * network.weight({1, 3}));
  EXPECT_TRUE(rewrites(pass_named("fold_channel_scales"), network, R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1)
    @w3: f32[1,3] = parameter
    %1: f32[2,3] = add(%0, @w3)
    @w5: f32[1,3] = parameter
    %2: f32[2,3] = mul(%1, @w5)
    output out0 = %2
  )",
                       R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    @w3: f32[1,3] = parameter
    @w5: f32[1,3] = parameter
    @0: f32[1,3] = bounded(@w3, range={-1024, 1024})
    @1: f32[1,3] = bounded(@w5, range={-4294967296, 4294967296})
    @2: f32[4,3] = bounded(@w1, range={-4294967296, 4294967296})
    @3: f32[4,3] = mul(@2, @1)
    %4: f32[2,3] = matmul(%in0, @3)
    @5: f32[1,3] = mul(@0, @1)
    %6: f32[2,3] = add(%4, @5)
    output out0 = %6
  )",
                       1e-6));
}

TEST(FoldChannelScales, LeavesAMatmulThatOthersRead) {
  Case network(0);
  const Value x = network.input({2, 4});
  const Value layer = ops::matmul(x, network.weight({4, 3}));
  network.output(layer * network.weight({1, 3}));
  network.output(layer);
  EXPECT_TRUE(keeps(pass_named("fold_channel_scales"), network, R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1)
    @w3: f32[1,3] = parameter
    %1: f32[2,3] = mul(%0, @w3)
    output out0 = %1
    output out1 = %0
  )"));
}

TEST(FoldChannelScales, LeavesALargeShiftThatRounds) {
  Case network(0);
  const Value x = network.input({2, 4});
  network.output(ops::matmul(x, network.weight({4, 3})) + 0x1p23 + -0x1p23);
  EXPECT_TRUE(keeps(pass_named("fold_channel_scales"), network, R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1)
    %1: f32[2,3] = add(%0, 8388608)
    %2: f32[2,3] = add(%1, -8388608)
    output out0 = %2
  )"));
}

}  // namespace planish::test
