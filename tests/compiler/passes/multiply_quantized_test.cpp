#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

namespace {

GraphPass on_dot_products() { return pass_named("multiply_quantized", {{find_target("aarch64-dotprod")}}); }

/// Without `scale`, each row of the weights has its own.
Case dequantized_matmul(std::optional<double> scale) {
  Case network(0);
  const Value x =
      ops::cast(ops::cast(network.input({2, 8}, ElementType::u8), ElementType::i32) - 3, ElementType::f32) * 0.5;
  const Value levels = ops::cast(ops::cast(network.weight({8, 4}, 100), ElementType::i32), ElementType::f32);
  network.output(ops::matmul(x, scale ? levels * *scale : levels * network.weight({8, 1})));
  return network;
}

}  // namespace

TEST(MultiplyQuantized, MultipliesTheCodesAndScalesTheResult) {
  EXPECT_TRUE(rewrites(on_dot_products(), dequantized_matmul(0.25), R"(
    %in0: u8[2,8] = input
    %0: i32[2,8] = cast(%in0)
    %1: i32[2,8] = sub(%0, 3)
    %2: f32[2,8] = cast(%1)
    %3: f32[2,8] = mul(%2, 0.5)
    @w9: f32[8,4] = parameter
    @4: i32[8,4] = cast(@w9)
    @5: f32[8,4] = cast(@4)
    @6: f32[8,4] = mul(@5, 0.25)
    %7: f32[2,4] = matmul(%3, @6)
    output out0 = %7
  )",
                       R"(
    %in0: u8[2,8] = input
    @w9: f32[8,4] = parameter
    @0: i32[8,4] = cast(@w9)
    @1: i32[8,4] = bounded(@0, range={-128, 127})
    @2: i8[8,4] = cast(@1)
    %3: i32[2,4] = matmul(%in0, @2)
    @4: i32[1,4] = reduce(@1, kind=sum)
    @5: i32[1,4] = mul(@4, 3)
    %6: i32[2,4] = sub(%3, @5)
    %7: f32[2,4] = cast(%6)
    @8: f32[1] = mul(0.25, 0.5)
    @9: f32[1,1] = reshape(@8)
    %10: f32[2,4] = mul(%7, @9)
    output out0 = %10
  )"));
}

TEST(MultiplyQuantized, LeavesAScaleThatVariesAlongK) {
  EXPECT_TRUE(keeps(on_dot_products(), dequantized_matmul(std::nullopt), R"(
    %in0: u8[2,8] = input
    %0: i32[2,8] = cast(%in0)
    %1: i32[2,8] = sub(%0, 3)
    %2: f32[2,8] = cast(%1)
    %3: f32[2,8] = mul(%2, 0.5)
    @w9: f32[8,4] = parameter
    @4: i32[8,4] = cast(@w9)
    @5: f32[8,4] = cast(@4)
    @w12: f32[8,1] = parameter
    @6: f32[8,4] = mul(@5, @w12)
    %7: f32[2,4] = matmul(%3, @6)
    output out0 = %7
  )"));
}

}  // namespace planish::test
