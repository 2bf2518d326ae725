#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(RouteConvolutions, GivesTheLibraryItsLayoutAndEvenPadding) {
  Case network(0);
  const Value x = network.input({2, 5, 6, 3});
  network.output(ops::conv(x, network.weight({3, 2, 3, 4}), {{3, 2}, {2, 1}, {1, 1}, {2, 0}, {1, 1}}));
  const GraphPass pass = pass_named("route_convolutions", {.code = {find_target("opencl")}});
  EXPECT_TRUE(rewrites(pass, network, R"(
    %in0: f32[2,5,6,3] = input
    @w1: f32[3,2,3,4] = parameter
    %0: f32[2,3,6,4] = conv(%in0, @w1, window={3x2 stride 2x1 pad 2,0/1,1})
    output out0 = %0
  )",
                       R"(
    %in0: f32[2,5,6,3] = input
    @w1: f32[3,2,3,4] = parameter
    %0: f32[2,6,7,3] = pad(%in0, 0, after=[0,0,1,0], before=[0,1,0,0])
    %1: f32[2,3,6,7] = transpose(%0, order=[0,3,1,2])
    @2: f32[4,3,3,2] = transpose(@w1, order=[3,2,0,1])
    %3: f32[2,4,3,6] = custom(%1, @2, routine="clblast conv2d", vendor=clblast, window={3x2 stride 2x1 pad 1,0/1,0})
    %4: f32[2,3,6,4] = transpose(%3, order=[0,2,3,1])
    output out0 = %4
  )"));
}

TEST(RouteConvolutions, LeavesGroupsAndDilations) {
  Case network(0);
  const Value x = network.input({1, 5, 5, 4});
  network.output(ops::conv(x, network.weight({1, 1, 2, 4}), Window::square(2, 1), 2));
  network.output(ops::conv(x, network.weight({2, 2, 4, 4}), {{2, 2}, {1, 1}, {2, 1}, {0, 0}, {0, 0}}));
  EXPECT_TRUE(keeps(pass_named("route_convolutions", {.code = {find_target("opencl")}}), network, R"(
    %in0: f32[1,5,5,4] = input
    @w1: f32[1,1,2,4] = parameter
    %0: f32[1,5,5,4] = conv(%in0, @w1, groups=2, window={1x1})
    @w3: f32[2,2,4,4] = parameter
    %1: f32[1,3,4,4] = conv(%in0, @w3, window={2x2 dilation 2x1})
    output out0 = %0
    output out1 = %1
  )"));
}

}  // namespace planish::test
