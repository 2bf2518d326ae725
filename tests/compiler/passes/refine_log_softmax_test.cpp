#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(RefineLogSoftmax, KeepsTheSmallTermsBesideTheLargest) {
  Case network(0);
  const Value x = network.input({2, 5});
  network.output(ops::log(ops::sum(ops::exp(x - ops::reduce(Reduction::max, x, {1})), {1})));
  EXPECT_TRUE(rewrites(pass_named("refine_log_softmax"), network, R"(
    %in0: f32[2,5] = input
    %0: f32[2,1] = reduce(%in0, kind=max)
    %1: f32[2,5] = sub(%in0, %0)
    %2: f32[2,5] = exp(%1)
    %3: f32[2,1] = reduce(%2, kind=sum)
    %4: f32[2,1] = log(%3)
    output out0 = %4
  )",
                       R"(
    %in0: f32[2,5] = input
    %0: f32[2,1] = reduce(%in0, kind=max)
    %1: f32[2,5] = sub(%in0, %0)
    %2: f32[2,5] = exp(%1)
    %3: bool[2,5] = equal(%1, 0)
    %4: f32[2,5] = cast(%3)
    %5: f32[2,1] = reduce(%4, kind=sum)
    %6: f32[2,5] = select(%3, 0, %2)
    %7: f32[2,1] = reduce(%6, kind=sum)
    %8: f32[2,1] = sub(%5, 1)
    %9: f32[2,1] = add(%7, %8)
    %10: f32[2,1] = log1p(%9)
    output out0 = %10
  )",
                       1e-6));
}

TEST(RefineLogSoftmax, LeavesAMaximumOverAnotherAxis) {
  Case network(0);
  const Value x = network.input({2, 5});
  network.output(ops::log(ops::sum(ops::exp(x - ops::reduce(Reduction::max, x, {0})), {1})));
  EXPECT_TRUE(keeps(pass_named("refine_log_softmax"), network, R"(
    %in0: f32[2,5] = input
    %0: f32[1,5] = reduce(%in0, kind=max)
    %1: f32[2,5] = sub(%in0, %0)
    %2: f32[2,5] = exp(%1)
    %3: f32[2,1] = reduce(%2, kind=sum)
    %4: f32[2,1] = log(%3)
    output out0 = %4
  )"));
}

}  // namespace planish::test
