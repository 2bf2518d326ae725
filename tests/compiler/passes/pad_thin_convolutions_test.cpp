#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(PadThinConvolutions, PadsAnImageOnce) {
  Case network(0);
  network.output(network.conv(network.input({1, 6, 6, 3}), 8, Window::square(2, 3, 1, 1)));
  EXPECT_TRUE(rewrites(pass_named("pad_thin_convolutions"), network, R"(
    %in0: f32[1,6,6,3] = input
    @w1: f32[3,3,3,8] = parameter
    %0: f32[1,6,6,8] = conv(%in0, @w1, window={3x3 pad 1,1/1,1})
    output out0 = %0
  )",
                       R"(
    %in0: f32[1,6,6,3] = input
    @w1: f32[3,3,3,8] = parameter
    %0: f32[1,8,8,3] = pad(%in0, 0, after=[0,1,1,0], before=[0,1,1,0])
    %1: f32[1,6,6,8] = conv(%0, @w1, window={3x3})
    output out0 = %1
  )"));
}

TEST(PadThinConvolutions, LeavesALayerOverManyChannels) {
  Case network(0);
  network.output(network.conv(network.input({1, 6, 6, 16}), 8, Window::square(2, 3, 1, 1)));
  EXPECT_TRUE(keeps(pass_named("pad_thin_convolutions"), network, R"(
    %in0: f32[1,6,6,16] = input
    @w1: f32[3,3,16,8] = parameter
    %0: f32[1,6,6,8] = conv(%in0, @w1, window={3x3 pad 1,1/1,1})
    output out0 = %0
  )"));
}

TEST(PadThinConvolutions, LeavesNarrowGroupsToTheirKernel) {
  Case network(0);
  network.output(network.conv(network.input({1, 6, 6, 8}), 8, Window::square(2, 3, 1, 1), 2));
  EXPECT_TRUE(keeps(pass_named("pad_thin_convolutions"), network, R"(
    %in0: f32[1,6,6,8] = input
    @w1: f32[3,3,4,8] = parameter
    %0: f32[1,6,6,8] = conv(%in0, @w1, groups=2, window={3x3 pad 1,1/1,1})
    output out0 = %0
  )"));
}

}  // namespace planish::test
