#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(SinkTransposes, CancelsThoseBetweenTwoConvolutions) {
  Case network(0);
  network.sizes["n"] = 2;
  const auto conv = [&](Value x) {
    return ops::channels_first(network.conv(ops::channels_last(x), 4, Window::square(2, 1)));
  };
  const Value x = conv(network.input({Dim::symbol("n"), 3, 5, 6}));
  network.output(conv(ops::concat({x * ops::sum(x, {2, 3}), ops::slice(x, 1, 0, 2)}, 1)));
  EXPECT_TRUE(rewrites(pass_named("sink_transposes"), network, R"(
    %in0: f32[n,3,5,6] = input
    %0: f32[n,5,6,3] = transpose(%in0, order=[0,2,3,1])
    @w2: f32[1,1,3,4] = parameter
    %1: f32[n,5,6,4] = conv(%0, @w2, window={1x1})
    %2: f32[n,4,5,6] = transpose(%1, order=[0,3,1,2])
    %3: f32[n,4,1,1] = reduce(%2, kind=sum)
    %4: f32[n,4,5,6] = mul(%2, %3)
    %5: f32[n,2,5,6] = slice(%2, starts=[0,0,0,0], steps=[1,1,1,1])
    %6: f32[n,6,5,6] = concat(%4, %5, axis=1)
    %7: f32[n,5,6,6] = transpose(%6, order=[0,2,3,1])
    @w10: f32[1,1,6,4] = parameter
    %8: f32[n,5,6,4] = conv(%7, @w10, window={1x1})
    %9: f32[n,4,5,6] = transpose(%8, order=[0,3,1,2])
    output out0 = %9
  )",
                       R"(
    %in0: f32[n,3,5,6] = input
    %0: f32[n,5,6,3] = transpose(%in0, order=[0,2,3,1])
    @w2: f32[1,1,3,4] = parameter
    %1: f32[n,5,6,4] = conv(%0, @w2, window={1x1})
    %2: f32[n,1,1,4] = reduce(%1, kind=sum)
    %3: f32[n,5,6,4] = mul(%1, %2)
    %4: f32[n,5,6,2] = slice(%1, starts=[0,0,0,0], steps=[1,1,1,1])
    %5: f32[n,5,6,6] = concat(%3, %4, axis=3)
    @w10: f32[1,1,6,4] = parameter
    %6: f32[n,5,6,4] = conv(%5, @w10, window={1x1})
    %7: f32[n,4,5,6] = transpose(%6, order=[0,3,1,2])
    output out0 = %7
  )",
                       1e-6));
}

TEST(SinkTransposes, LeavesOneBeforeAConcatThatIsAnOutput) {
  Case network(0);
  const Value past = network.input({5, 3});
  network.output(ops::concat({past, ops::transpose(network.input({3, 9}), {1, 0})}, 0));
  EXPECT_TRUE(keeps(pass_named("sink_transposes"), network, R"(
    %in0: f32[5,3] = input
    %in1: f32[3,9] = input
    %0: f32[9,3] = transpose(%in1, order=[1,0])
    %1: f32[14,3] = concat(%in0, %0, axis=0)
    output out0 = %1
  )"));
}

}  // namespace planish::test
