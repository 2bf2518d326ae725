#include "base/text.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"
#include "support/pass_check.h"
#include "verify/compare.h"

namespace planish::test {

using namespace graph;

namespace {

GraphPass in_precision(ElementType precision, const std::vector<HostTensor>& ranges = {}) {
  return pass_named("low_precision_products",
                    {.code = {.target = find_target("aarch64-bf16"), .precision = precision}, .ranges = ranges});
}

Case linear_layer() {
  Case network(0);
  const Value x = ops::relu(network.input({2, 4}));
  network.output(ops::matmul(x, network.weight({4, 3})));
  return network;
}

}  // namespace

TEST(LowPrecisionProducts, RoundsBothOperandsToBf16) {
  EXPECT_TRUE(rewrites(in_precision(ElementType::bf16), linear_layer(), R"(
    %in0: f32[2,4] = input
    %0: f32[2,4] = maximum(%in0, 0)
    @w4: f32[4,3] = parameter
    %1: f32[2,3] = matmul(%0, @w4)
    output out0 = %1
  )",
                       R"(
    %in0: f32[2,4] = input
    %0: f32[2,4] = maximum(%in0, 0)
    @w4: f32[4,3] = parameter
    %1: bf16[2,4] = cast(%0)
    @2: bf16[4,3] = cast(@w4)
    %3: f32[2,3] = matmul(%1, @2, sums=f32)
    output out0 = %3
  )",
                       0x1p-7));
}

TEST(LowPrecisionProducts, QuantisesBothOperandsToInt8) {
  const Case network = linear_layer();
  // The least, the greatest and the mean value of each channel.
  const HostTensor range =
      HostTensor::of<float>(ElementType::f32, {3, 4}, {0, 0, 0, 0, 1, 1, 1, 1, 0.25, 0.25, 0.25, 0.25});
  const GraphPtr quantized = in_precision(ElementType::i8, {range})(*network.graph);
  // The nodes that are known before the run choose the scales and round the weights, and are too many to show.
  std::string at_run_time;
  for (const std::string& line : split(print(*quantized), '\n'))
    at_run_time += line.starts_with('@') ? "" : line + '\n';
  EXPECT_TRUE(same_text(at_run_time, R"(
    %in0: f32[2,4] = input
    %24: f32[2,4] = mul(%in0, @23)
    %25: f32[2,4] = add(%24, 0.5)
    %26: u8[2,4] = cast(%25)
    %53: i32[2,3] = matmul(%26, @52)
    %54: f32[2,3] = cast(%53)
    %56: f32[2,3] = mul(%54, @55)
    %58: f32[2,3] = add(%56, @57)
    output out0 = %58
  )"));
  const std::vector<HostTensor> inputs{network.inputs[0].tensor};
  EXPECT_LT(verify::compare({"", interpret(*quantized, inputs)[0]}, interpret(*network.graph, inputs)[0]).error, 0.02);
}

TEST(LowPrecisionProducts, LeavesAMatmulOfTwoActivations) {
  Case network(0);
  const Value x = network.input({4, 4});
  network.output(ops::matmul(x, x));
  EXPECT_TRUE(keeps(in_precision(ElementType::bf16), network, R"(
    %in0: f32[4,4] = input
    %0: f32[4,4] = matmul(%in0, %in0)
    output out0 = %0
  )"));
}

}  // namespace planish::test
