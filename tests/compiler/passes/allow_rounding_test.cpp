#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(AllowRounding, MarksOnlyAConvolutionThatWinogradComputesFastest) {
  Case network(0);
  network.output(network.conv(network.conv(network.input({1, 16, 16, 64}), 64, Window::square(2, 3, 1, 1)), 8,
                              Window::square(2, 1)));
  const compiler::Options options{{.target = find_target("x86-64-v4-bf16"), .precision = ElementType::bf16}};
  EXPECT_TRUE(rewrites(pass_named("allow_rounding", options), network, R"(
    %in0: f32[1,16,16,64] = input
    @w1: f32[3,3,64,64] = parameter
    %0: f32[1,16,16,64] = conv(%in0, @w1, window={3x3 pad 1,1/1,1})
    @w3: f32[1,1,64,8] = parameter
    %1: f32[1,16,16,8] = conv(%0, @w3, window={1x1})
    output out0 = %1
  )",
                       R"(
    %in0: f32[1,16,16,64] = input
    @w1: f32[3,3,64,64] = parameter
    %0: f32[1,16,16,64] = conv(%in0, @w1, rounds=1, window={3x3 pad 1,1/1,1})
    @w3: f32[1,1,64,8] = parameter
    %1: f32[1,16,16,8] = conv(%0, @w3, window={1x1})
    output out0 = %1
  )"));
}

TEST(AllowRounding, LeavesAConvolutionOnACpuWithoutWords) {
  Case network(0);
  network.output(network.conv(network.input({1, 16, 16, 64}), 64, Window::square(2, 3, 1, 1)));
  const compiler::Options options{{.target = find_target("aarch64"), .precision = ElementType::bf16}};
  EXPECT_TRUE(keeps(pass_named("allow_rounding", options), network, R"(
    %in0: f32[1,16,16,64] = input
    @w1: f32[3,3,64,64] = parameter
    %0: f32[1,16,16,64] = conv(%in0, @w1, window={3x3 pad 1,1/1,1})
    output out0 = %0
  )"));
}

}  // namespace planish::test
