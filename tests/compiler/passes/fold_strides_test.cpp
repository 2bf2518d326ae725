#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(FoldStrides, TurnsA7x7StemIntoA4x4LayerOverSquaresOfPixels) {
  Case network(0);
  network.output(network.conv(network.input({1, 10, 10, 3}), 32, Window::square(2, 7, 2, 3)));
  EXPECT_TRUE(rewrites(pass_named("fold_strides"), network, R"(
    %in0: f32[1,10,10,3] = input
    @w1: f32[7,7,3,32] = parameter
    %0: f32[1,5,5,32] = conv(%in0, @w1, window={7x7 stride 2x2 pad 3,3/3,3})
    output out0 = %0
  )",
                       R"(
    %in0: f32[1,10,10,3] = input
    @w1: f32[7,7,3,32] = parameter
    %0: f32[1,16,16,3] = pad(%in0, 0, after=[0,3,3,0], before=[0,3,3,0])
    @1: f32[8,8,3,32] = pad(@w1, 0, after=[1,1,0,0], before=[0,0,0,0])
    @2: f32[32,8,8,3] = transpose(@1, order=[3,0,1,2])
    %3: f32[1,8,2,8,2,3] = reshape(%0)
    %4: f32[1,8,8,2,2,3] = transpose(%3, order=[0,1,3,2,4,5])
    %5: f32[1,8,8,12] = reshape(%4)
    @6: f32[32,4,2,4,2,3] = reshape(@2)
    @7: f32[32,4,4,2,2,3] = transpose(@6, order=[0,1,3,2,4,5])
    @8: f32[32,4,4,12] = reshape(@7)
    @9: f32[4,4,12,32] = transpose(@8, order=[1,2,3,0])
    %10: f32[1,5,5,32] = conv(%5, @9, folded=1, window={4x4})
    output out0 = %10
  )",
                       1e-7));
}

TEST(FoldStrides, LeavesALayerOverManyChannels) {
  Case network(0);
  network.output(network.conv(network.input({1, 4, 4, 8}), 32, Window::square(2, 7, 2, 3)));
  EXPECT_TRUE(keeps(pass_named("fold_strides"), network, R"(
    %in0: f32[1,4,4,8] = input
    @w1: f32[7,7,8,32] = parameter
    %0: f32[1,2,2,32] = conv(%in0, @w1, window={7x7 stride 2x2 pad 3,3/3,3})
    output out0 = %0
  )"));
}

}  // namespace planish::test
