#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(FoldGates, ScalesTheWeightsInPlaceOfTheImage) {
  Case network(0);
  const Value image = network.input({1, 6, 6, 5});
  const Value gate = ops::minimum(ops::relu(network.input({1, 1, 1, 5})), ops::scalar_like(image, 1));
  network.output(network.conv(gate * image, 2, Window::square(2, 1)));
  EXPECT_TRUE(rewrites(pass_named("fold_gates"), network, R"(
    %in0: f32[1,6,6,5] = input
    %in1: f32[1,1,1,5] = input
    %0: f32[1,1,1,5] = maximum(%in1, 0)
    %1: f32[1,1,1,5] = minimum(%0, 1)
    %2: f32[1,6,6,5] = mul(%1, %in0)
    @w9: f32[1,1,5,2] = parameter
    %3: f32[1,6,6,2] = conv(%2, @w9, window={1x1})
    output out0 = %3
  )",
                       R"(
    %in0: f32[1,6,6,5] = input
    %in1: f32[1,1,1,5] = input
    %0: f32[1,1,1,5] = maximum(%in1, 0)
    %1: f32[1,1,1,5] = minimum(%0, 1)
    @w9: f32[1,1,5,2] = parameter
    %2: f32[1,1,5,1] = reshape(%1)
    %3: f32[1,1,5,2] = mul(@w9, %2)
    %4: f32[1,6,6,2] = conv(%in0, %3, window={1x1})
    output out0 = %4
  )",
                       1e-6));
}

TEST(FoldGates, LeavesAScaleWithNoBoundAndGatesThatDifferWithinTheBatch) {
  Case network(0);
  const Value image = network.input({2, 6, 6, 5});
  network.output(network.conv(image * network.input({1, 1, 1, 5}), 2, Window::square(2, 1)));
  const Value gate = ops::minimum(ops::relu(network.input({2, 1, 1, 5})), ops::scalar_like(image, 1));
  network.output(network.conv(image * gate, 2, Window::square(2, 1)));
  EXPECT_TRUE(keeps(pass_named("fold_gates"), network, R"(
    %in0: f32[2,6,6,5] = input
    %in1: f32[1,1,1,5] = input
    %in2: f32[2,1,1,5] = input
    %0: f32[2,6,6,5] = mul(%in0, %in1)
    @w3: f32[1,1,5,2] = parameter
    %1: f32[2,6,6,2] = conv(%0, @w3, window={1x1})
    %2: f32[2,1,1,5] = maximum(%in2, 0)
    %3: f32[2,1,1,5] = minimum(%2, 1)
    %4: f32[2,6,6,5] = mul(%in0, %3)
    @w13: f32[1,1,5,2] = parameter
    %5: f32[2,6,6,2] = conv(%4, @w13, window={1x1})
    output out0 = %1
    output out1 = %5
  )"));
}

}  // namespace planish::test
