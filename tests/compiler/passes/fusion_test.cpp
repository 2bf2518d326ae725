#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(Fusion, MakesAnEpilogueOfTheElementwiseNodesAfterAConvolution) {
  Case network(0);
  const Value x = network.input({1, 4, 4, 8});
  const Value inner = ops::relu(network.conv(x, 8, Window::square(2, 1)));
  network.output(ops::relu(network.conv(inner, 8, Window::square(2, 1)) + x));
  EXPECT_TRUE(groups_as(passes::fuse(*network.graph), network, R"(
    %in0: f32[1,4,4,8] = input
    @w1: f32[1,1,8,8] = parameter
    %0: f32[1,4,4,8] = conv(%in0, @w1, window={1x1})
    %1: f32[1,4,4,8] = maximum(%0, 0)
    @w6: f32[1,1,8,8] = parameter
    %2: f32[1,4,4,8] = conv(%1, @w6, window={1x1})
    %3: f32[1,4,4,8] = add(%2, %in0)
    %4: f32[1,4,4,8] = maximum(%3, 0)
    output out0 = %4
  )",
                        R"(
    conv + maximum
    conv + add + maximum
  )"));
}

TEST(Fusion, StoresAValueThatTwoKernelsRead) {
  Case network(0);
  const Value shared = ops::exp(network.input({4}));
  network.output(ops::tanh(shared));
  network.output(ops::sqrt(shared));
  EXPECT_TRUE(groups_as(passes::fuse(*network.graph), network, R"(
    %in0: f32[4] = input
    %0: f32[4] = exp(%in0)
    %1: f32[4] = tanh(%0)
    %2: f32[4] = sqrt(%0)
    output out0 = %1
    output out1 = %2
  )",
                        R"(
    exp
    tanh
    sqrt
  )"));
}

TEST(Fusion, DoesNotRecomputeAnOperandOfAMatmul) {
  Case network(0);
  const Value x = ops::exp(network.input({2, 4}));
  network.output(ops::matmul(x, network.weight({4, 3})));
  EXPECT_TRUE(groups_as(passes::fuse(*network.graph), network, R"(
    %in0: f32[2,4] = input
    %0: f32[2,4] = exp(%in0)
    @w2: f32[4,3] = parameter
    %1: f32[2,3] = matmul(%0, @w2)
    output out0 = %1
  )",
                        R"(
    exp
    matmul
  )"));
}

}  // namespace planish::test
