#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(RouteProducts, HandsAMatmulOfFloatsToTheLibrary) {
  Case network(0);
  const Value x = network.input({2, 4});
  network.output(ops::matmul(x, network.weight({4, 3})));
  EXPECT_TRUE(rewrites(pass_named("route_products", {.libraries = {"cblas"}}), network, R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = matmul(%in0, @w1)
    output out0 = %0
  )",
                       R"(
    %in0: f32[2,4] = input
    @w1: f32[4,3] = parameter
    %0: f32[2,3] = custom(%in0, @w1, routine=cblas_sgemm)
    output out0 = %0
  )"));
}

TEST(RouteProducts, LeavesAMatmulOfIntegers) {
  Case network(0);
  const Value x = network.input({3, 3}, ElementType::i32);
  network.output(ops::matmul(x, x));
  EXPECT_TRUE(keeps(pass_named("route_products", {.libraries = {"cblas"}}), network, R"(
    %in0: i32[3,3] = input
    %0: i32[3,3] = matmul(%in0, %in0)
    output out0 = %0
  )"));
}

}  // namespace planish::test
