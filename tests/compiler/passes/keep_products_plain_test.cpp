#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(KeepProductsPlain, MarksAProductThatDecidesAnInteger) {
  Case network(0);
  const Value product = ops::matmul(network.input({2, 4}), network.weight({4, 3}));
  network.output(ops::cast(ops::reshape(product * 2, {6}), ElementType::i32));
  EXPECT_TRUE(rewrites(pass_named("keep_products_plain"), network, R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1)
    %1: f32[2,3] = mul(%0, 2)
    %2: f32[6] = reshape(%1)
    %3: i32[6] = cast(%2)
    output out0 = %3
  )",
                       R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1, plain=1)
    %1: f32[2,3] = mul(%0, 2)
    %2: f32[6] = reshape(%1)
    %3: i32[6] = cast(%2)
    output out0 = %3
  )"));
}

TEST(KeepProductsPlain, LeavesAnActivationAndWhatFollowsAFunction) {
  Case network(0);
  const Value product = ops::matmul(network.input({2, 4}), network.weight({4, 3}));
  network.output(ops::select(ops::less(product, 0.0), product * 0.5, product));
  network.output(ops::floor(ops::exp(product)));
  EXPECT_TRUE(keeps(pass_named("keep_products_plain"), network, R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1)
    %1: bool[2,3] = less(%0, 0)
    %2: f32[2,3] = mul(%0, 0.5)
    %3: f32[2,3] = select(%1, %2, %0)
    %4: f32[2,3] = exp(%0)
    %5: f32[2,3] = floor(%4)
    output out0 = %3
    output out1 = %5
  )"));
}

}  // namespace planish::test
