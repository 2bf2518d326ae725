// Winograd's convolution and attention under a low precision, whose kernels round their operands to 16 bits.
#include <cmath>

#include "ir/graph/arithmetic.h"
#include "ir/graph/attention.h"
#include "support/guarded_run.h"
#include "verify/layers.h"

namespace planish::test {
namespace {

using graph::Value;
using graph::Window;
using kernels::ConvAlgorithm;

/// Half of a step of bf16, relative to the largest output.
constexpr double kHalfStep = 0x1p-8;

class WordKernels : public OnEachTarget {
 protected:
  static kernels::KernelOptions in_bf16() {
    return {.target = find_target(GetParam()), .precision = ElementType::bf16};
  }

  static kernels::KernelOptions with(ConvAlgorithm algorithm) {
    kernels::KernelOptions chosen = in_bf16();
    chosen.tuning[kernels::kEveryLayer] = {setting(kernels::kAlgorithmKnob, algorithm)};
    return chosen;
  }
};

class Bf16Attention : public WordKernels {};

/// Uniform numbers, each times the size that `size_at` gives for its position.
HostTensor scaled_noise(Case& made, const Extents& shape, const std::function<float(std::int64_t)>& size_at) {
  HostTensor tensor(ElementType::f32, shape);
  std::int64_t position = 0;
  for (float& x : tensor.mutable_values<float>()) x = made.random.uniform(-1, 1) * size_at(position++);
  return tensor;
}

Value same_conv(Value image, Value weights) { return ops::conv(image, weights, Window::square(2, 3, 1, 1)); }

Value plain_attention(Value queries, Value keys, Value values, Value mask = {}) {
  return ops::attention({queries, keys, values}, [&](Value products, const ops::Capture& capture) {
    return mask ? ops::select(capture(mask), products * 0.5, ops::scalar_like(products, -INFINITY)) : products * 0.5;
  });
}

Case attention_of_odd_sizes() {
  Case made(4);
  made.sizes["n"] = 141;
  const Dim n = Dim::symbol("n");
  made.output(plain_attention(made.input({1, 2, 53, 22}), made.input({1, 2, n, 22}), made.input({1, 2, n, 19})));
  return made;
}

}  // namespace

TEST_P(WordKernels, WinogradOfAwkwardSizes) {
  Case made(1);
  made.sizes["width"] = 21;
  made.output(ops::relu(made.conv(made.input({1, 14, 14, 70}), 90, Window::square(2, 3, 1, 1))));
  made.output(made.conv(made.input({2, 9, Dim::symbol("width"), 64}), 64, Window::square(2, 3, 1, 1)));
  EXPECT_TRUE(
      agrees_with_interpreter(made, with(ConvAlgorithm::winograd_4x4_in_words), kHalfStep, {"F(4x4)", "of 16 bits"}));
  EXPECT_TRUE(agrees_with_interpreter(made, with(ConvAlgorithm::winograd_2x2_in_words), kHalfStep / 4,
                                      {"F(2x2)", "of 16 bits"}));
}

TEST_P(WordKernels, WinogradKeepsChannelsOfAnySizeAndRepairsAPatch) {
  constexpr std::int64_t kChannels = 64;
  Case made(2);
  const auto size_of_channel = [](std::int64_t channel) { return std::ldexp(1.0F, channel % 8 * 5 - 20); };
  const Value weights = ops::constant(
      *made.graph, scaled_noise(made, {3, 3, kChannels, kChannels},
                                [&](std::int64_t i) { return 1 / size_of_channel(i / kChannels % kChannels); }));
  for (const float size : {1e-20F, 1e25F}) {
    HostTensor image =
        scaled_noise(made, {1, 16, 16, kChannels}, [&](std::int64_t i) { return size * size_of_channel(i); });
    image.mutable_values<float>()[5000] = NAN;
    made.output(same_conv(made.input(image), weights));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, with(ConvAlgorithm::winograd_4x4_in_words), kHalfStep, {"of 16 bits"}));
}

TEST_P(WordKernels, AnInfinityTakesTheSignOfASmallTapAndATinyImageStays) {
  Case made(6);
  const Value weights = ops::constant(
      *made.graph, scaled_noise(made, {3, 3, 64, 64}, [](std::int64_t i) { return i / 4096 == 4 ? 1e-6F : 1; }));
  HostTensor image = scaled_noise(made, {1, 16, 16, 64}, [](std::int64_t) { return 1; });
  image.mutable_values<float>()[5000] = INFINITY;
  made.output(same_conv(made.input(image), weights));
  made.output(same_conv(made.input(scaled_noise(made, {1, 16, 16, 64}, [](std::int64_t) { return 1e-35F; })), weights));
  EXPECT_TRUE(agrees_with_interpreter(made, with(ConvAlgorithm::winograd_4x4_in_words), kHalfStep, {"of 16 bits"}));
}

TEST_P(WordKernels, TheLargestSumsDoNotOverflow) {
  Case made(3);
  const auto ones = [&](const Extents& shape) {
    HostTensor tensor(ElementType::f32, shape);
    std::ranges::fill(tensor.mutable_values<float>(), 1);
    return tensor;
  };
  made.output(same_conv(made.input(ones({1, 16, 16, 128})), ops::constant(*made.graph, ones({3, 3, 128, 64}))));
  EXPECT_TRUE(agrees_with_interpreter(made, with(ConvAlgorithm::winograd_4x4_in_words), 2 * kHalfStep, {"of 16 bits"}));
}

TEST_P(Bf16Attention, OddSizes) {
  EXPECT_TRUE(agrees_with_interpreter(attention_of_odd_sizes(), in_bf16(), 2 * kHalfStep, {"rounded to bf16"}));
}

TEST_P(Bf16Attention, ALoudChannelAndHugeMaskedKeysCostTheOthersNothing) {
  constexpr std::int64_t kDepth = 32;
  Case made(5);
  const auto of_key = [](std::int64_t i) { return i / kDepth < 20 ? 1 : 1e25F; };
  const auto of_channel = [](std::int64_t i) { return i % kDepth == 7 ? 3000.0F : 1; };
  const Value queries = made.input(scaled_noise(made, {1, 1, 48, kDepth}, [&](auto i) { return 1 / of_channel(i); }));
  const Value keys =
      made.input(scaled_noise(made, {1, 1, 30, kDepth}, [&](auto i) { return of_key(i) * of_channel(i); }));
  const Value values = made.input(scaled_noise(made, {1, 1, 30, kDepth}, of_key));
  const Value mask = ops::less(ops::abs(ops::reshape(ops::slice(keys, 3, 0, 1), {1, 1, 1, 30})), 2.0);
  made.output(plain_attention(queries, keys, values, mask));
  EXPECT_TRUE(agrees_with_interpreter(made, in_bf16(), 2 * kHalfStep, {"rounded to bf16"}));
}

TEST_P(WordKernels, VerifyAllowsTheirRounding) {
  Case made = attention_of_odd_sizes();
  made.output(made.conv(made.input({1, 16, 16, 128}), 64, Window::square(2, 3, 1, 1)));
  const compiler::Options options{with(ConvAlgorithm::winograd_4x4_in_words)};
  for (const verify::LayerVerdict& layer :
       verify::judge_layers(*made.graph, compiler::optimize(*made.graph, options), options, made.inputs, 1, false))
    EXPECT_EQ(layer.objection, "") << layer.algorithm;
}

INSTANTIATE_TEST_SUITE_P(, WordKernels, testing::Values("x86-64-v3", "x86-64-v4-bf16"), target_test_name);
INSTANTIATE_TEST_SUITE_P(, Bf16Attention, testing::Values("x86-64-v4-bf16", "aarch64-bf16"), target_test_name);

}  // namespace planish::test
