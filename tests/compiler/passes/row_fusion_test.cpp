#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

namespace {

Case softmax_over(int axis) {
  Case network(0);
  const Value x = network.input({3, 5});
  const Value powers = ops::exp(x - ops::reduce(Reduction::max, x, {axis}));
  network.output(powers / ops::sum(powers, {axis}));
  return network;
}

std::vector<passes::Group> in_rows(const Case& network) {
  return passes::fuse_rows(*network.graph, passes::fuse(*network.graph));
}

}  // namespace

TEST(RowFusion, MakesOneKernelOfASoftmaxOverTheLastAxis) {
  const Case network = softmax_over(1);
  EXPECT_TRUE(groups_as(passes::fuse(*network.graph), network, R"(
    %in0: f32[3,5] = input
    %0: f32[3,1] = reduce(%in0, kind=max)
    %1: f32[3,5] = sub(%in0, %0)
    %2: f32[3,5] = exp(%1)
    %3: f32[3,1] = reduce(%2, kind=sum)
    %4: f32[3,5] = div(%2, %3)
    output out0 = %4
  )",
                        R"(
    reduce
    sub + exp
    reduce
    div
  )"));
  EXPECT_TRUE(groups_as(in_rows(network), network, print(*network.graph), R"(
    reduce + sub + exp + reduce + div
  )"));
}

TEST(RowFusion, LeavesASoftmaxOverAnotherAxis) {
  const Case network = softmax_over(0);
  EXPECT_TRUE(groups_as(in_rows(network), network, R"(
    %in0: f32[3,5] = input
    %0: f32[1,5] = reduce(%in0, kind=max)
    %1: f32[3,5] = sub(%in0, %0)
    %2: f32[3,5] = exp(%1)
    %3: f32[1,5] = reduce(%2, kind=sum)
    %4: f32[3,5] = div(%2, %3)
    output out0 = %4
  )",
                        R"(
    reduce
    sub + exp
    reduce
    div
  )"));
}

}  // namespace planish::test
