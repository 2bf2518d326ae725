#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(SplitByteProducts, SplitsKSoThatEachF32SumIsExact) {
  Case network(0);
  const Value x = network.input({2, 600}, ElementType::u8);
  network.output(ops::matmul(x, network.input({600, 3}, ElementType::i8)));
  EXPECT_TRUE(rewrites(pass_named("split_byte_products"), network, R"(
    %in0: u8[2,600] = input
    %in1: i8[600,3] = input
    %0: i32[2,3] = matmul(%in0, %in1)
    output out0 = %0
  )",
                       R"(
    %in0: u8[2,600] = input
    %in1: i8[600,3] = input
    %0: f32[2,600] = cast(%in0)
    %1: f32[2,300] = slice(%0, starts=[0,0], steps=[1,1])
    %2: f32[600,3] = cast(%in1)
    %3: f32[300,3] = slice(%2, starts=[0,0], steps=[1,1])
    %4: f32[2,3] = matmul(%1, %3)
    %5: i32[2,3] = cast(%4)
    %6: f32[2,300] = slice(%0, starts=[0,300], steps=[1,1])
    %7: f32[300,3] = slice(%2, starts=[300,0], steps=[1,1])
    %8: f32[2,3] = matmul(%6, %7)
    %9: i32[2,3] = cast(%8)
    %10: i32[2,3] = add(%5, %9)
    output out0 = %10
  )"));
}

TEST(SplitByteProducts, AConvolutionStaysAConvolution) {
  Case network(0);
  const Value x = network.input({1, 3, 3, 4}, ElementType::u8);
  const Window window{{1, 3}, {1, 1}, {1, 1}, {0, 1}, {0, 1}};
  network.output(ops::conv(x, network.input({1, 3, 4, 2}, ElementType::i8), window));
  EXPECT_TRUE(rewrites(pass_named("split_byte_products"), network, R"(
    %in0: u8[1,3,3,4] = input
    %in1: i8[1,3,4,2] = input
    %0: i32[1,3,3,2] = conv(%in0, %in1, window={1x3 pad 0,1/0,1})
    output out0 = %0
  )",
                       R"(
    %in0: u8[1,3,3,4] = input
    %in1: i8[1,3,4,2] = input
    %0: i32[1,3,3,4] = cast(%in0)
    %1: i32[1,3,4,2] = cast(%in1)
    %2: i32[1,3,3,2] = conv(%0, %1, window={1x3 pad 0,1/0,1})
    output out0 = %2
  )"));
}

TEST(SplitByteProducts, LeavesWeightsToADotProductInstruction) {
  Case network(0);
  const Value x = network.input({2, 600}, ElementType::u8);
  network.output(ops::matmul(x, ops::cast(network.weight({600, 3}, 100), ElementType::i8)));
  EXPECT_TRUE(keeps(pass_named("split_byte_products", {{find_target("aarch64-dotprod")}}), network, R"(
    %in0: u8[2,600] = input
    @w1: f32[600,3] = parameter
    @0: i8[600,3] = cast(@w1)
    %1: i32[2,3] = matmul(%in0, @0)
    output out0 = %1
  )"));
}

}  // namespace planish::test
