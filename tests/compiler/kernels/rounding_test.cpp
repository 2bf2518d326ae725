// Winograd's convolution and attention under a low precision, whose kernels round their operands to 16 bits.
#include <cmath>

#include "ir/graph/arithmetic.h"
#include "ir/graph/attention.h"
#include "support/guarded_run.h"
#include "verify/compare.h"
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

class Imitation : public OnEachTarget {};

class WordAttention : public OnEachTarget {
 protected:
  static compiler::Options in_int8() {
    compiler::Options chosen{{.target = find_target(GetParam()), .precision = ElementType::i8}};
    chosen.int8 = {.is_calibrated = false, .allows_words = true};
    return chosen;
  }
};

/// Compiles and runs the optimised graph.
double worst_error(const Case& made, graph::Graph& optimized, const compiler::Options& options,
                   const std::vector<std::string>& algorithms) {
  const compiler::Artifact artifact = compiler::compile_optimized(optimized, options);
  for (const std::string& name : algorithms) EXPECT_NE(artifact.description.find(name), std::string::npos) << name;
  const std::vector<NamedTensor> outputs = run_guarded(artifact, options.code.target, made);
  return std::ranges::max(verify::compare_with_reference(*made.graph, made.inputs, outputs), {},
                          &verify::OutputComparison::error)
      .error;
}

double error_in_words(const Case& made, const compiler::Options& options) {
  return worst_error(made, *compiler::optimize(*made.graph, options), options, {"rounded to 16 bits"});
}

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

/// One channel of the keys is loud, and the last ten keys and values, which no query sees, have the size `masked`.
Case loud_attention(float masked) {
  constexpr std::int64_t kDepth = 32;
  Case made(5);
  const auto of_key = [&](std::int64_t i) { return i / kDepth < 20 ? 1 : masked; };
  const auto of_channel = [](std::int64_t i) { return i % kDepth == 7 ? 3000.0F : 1; };
  const Value queries = made.input(scaled_noise(made, {1, 1, 48, kDepth}, [&](auto i) { return 1 / of_channel(i); }));
  const Value keys =
      made.input(scaled_noise(made, {1, 1, 30, kDepth}, [&](auto i) { return of_key(i) * of_channel(i); }));
  const Value values = made.input(scaled_noise(made, {1, 1, 30, kDepth}, of_key));
  const Value places = made.input(scaled_noise(made, {1, 1, 1, 30}, [](std::int64_t key) { return key < 20 ? 0 : 1; }));
  made.output(plain_attention(queries, keys, values, ops::equal(places, 0)));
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
  EXPECT_TRUE(agrees_with_interpreter(loud_attention(1e25F), in_bf16(), 2 * kHalfStep, {"rounded to bf16"}));
}

TEST_P(WordAttention, OddSizesAreRoundedALittle) {
  const double error = error_in_words(attention_of_odd_sizes(), in_int8());
  EXPECT_GT(error, 1e-5);
  EXPECT_LT(error, kHalfStep / 4);
}

TEST_P(WordAttention, ALoudChannelAndHugeMaskedKeysCostTheOthersLittle) {
  for (const float masked : {1.0F, 1e3F, 1e25F}) EXPECT_LT(error_in_words(loud_attention(masked), in_int8()), 1e-5);
}

TEST_P(WordAttention, AnOutlierInSomeColumnsOfAMaskedKeyCostsTheOthersLittle) {
  for (const auto& [size, columns, masked] : {std::tuple(30.0F, 1, 1),
                                              {1e4F, 1, 1},
                                              {1e4F, 31, 120},
                                              {1e3F, 2, 60},
                                              {1e4F, 1, 120},
                                              {500, 3, 100},
                                              {1e6F, 2, 125},
                                              {1e20F, 32, 127},
                                              {1e4F, 26, 110}}) {
    Case made(9);
    const auto size_at = [&](std::int64_t i) { return i / 32 < masked && i % 32 < columns ? size : 1; };
    const Value places = made.input(scaled_noise(made, {1, 1, 1, 128}, [&](auto key) { return key < masked ? 1 : 0; }));
    const Value queries = made.input({1, 1, 16, 32});
    const Value plain = made.input({1, 1, 128, 32});
    const Value loud = made.input(scaled_noise(made, {1, 1, 128, 32}, size_at));
    made.output(plain_attention(queries, loud, plain, ops::equal(places, 0)));
    made.output(plain_attention(queries, plain, loud, ops::equal(places, 0)));
    EXPECT_LT(error_in_words(made, in_int8()), kHalfStep / 4) << size << " in " << columns;
  }
}

TEST_P(WordAttention, ATinyColumnAndAnInfiniteQueryStayInF32) {
  Case made(10);
  const auto with_first_column = [&](float size) {
    return made.input(scaled_noise(made, {1, 1, 48, 16}, [&](std::int64_t i) { return i % 16 == 0 ? size : 1; }));
  };
  const Value plain = with_first_column(1);
  made.output(plain_attention(with_first_column(1e36F), with_first_column(1e-36F), plain));
  made.output(plain_attention(with_first_column(INFINITY), ops::abs(plain), plain));
  EXPECT_LT(error_in_words(made, in_int8()), 1e-5);
}

TEST_P(WordAttention, BlocksThatAreNotFiniteOrTinyStayInF32AmongOthers) {
  Case made(7);
  const auto noise = [&](float size, float special) {
    HostTensor rows =
        scaled_noise(made, {1, 2, 300, 16}, [&](std::int64_t i) { return i / 16 % 300 < 140 ? size : 1; });
    rows.mutable_values<float>()[3000] = special;
    return made.input(rows);
  };
  const Value queries = made.input({1, 2, 40, 16});
  made.output(plain_attention(queries, noise(1, -INFINITY), noise(1, 0)));
  made.output(plain_attention(queries, noise(1e-38F, 0), noise(0, NAN)));
  made.output(plain_attention(queries, noise(9, 0), noise(1e-38F, INFINITY)));
  EXPECT_LT(error_in_words(made, in_int8()), kHalfStep);
}

TEST_P(WordAttention, TheLargestSumsDoNotOverflowAndASinkHidesNoLaterKey) {
  Case made(8);
  const auto filled = [&](std::int64_t rows, const std::function<float(std::int64_t)>& of_row) {
    HostTensor tensor(ElementType::f32, {1, 1, rows, 64});
    std::int64_t i = 0;
    for (float& x : tensor.mutable_values<float>()) x = of_row(i++ / 64);
    return made.input(tensor);
  };
  const Value queries = filled(48, [](auto) { return -0.25F; });
  made.output(plain_attention(queries, filled(256, [](auto) { return 1; }), filled(256, [](auto) { return -3; })));
  // The first key outweighs each other one 22,000 times, and those together hold 6% of the weight.
  made.output(plain_attention(queries, filled(1500, [](auto key) { return key == 0 ? -1 : 0.25F; }),
                              filled(1500, [](auto key) { return key == 0 ? 1 : -1; })));
  EXPECT_LT(error_in_words(made, in_int8()), 2 * kHalfStep);
}

TEST_P(WordAttention, ASinkWithATinyValueCostsTheOthersLittle) {
  Case made(11);
  HostTensor queries = scaled_noise(made, {1, 1, 48, 32}, [](auto) { return 1; });
  HostTensor keys = scaled_noise(made, {1, 1, 128, 32}, [](auto) { return 1; });
  for (float& x : queries.mutable_values<float>()) x = 1 + x / 4;
  std::ranges::fill(keys.mutable_values<float>().first(32), 1);
  const HostTensor values = scaled_noise(made, {1, 1, 128, 32}, [](std::int64_t i) { return i < 32 ? 1e-7F : 1; });
  made.output(plain_attention(made.input(queries), made.input(keys), made.input(values)));
  const double error = error_in_words(made, in_int8());
  EXPECT_GT(error, 1e-5);
  EXPECT_LT(error, kHalfStep);
}

TEST_P(WordAttention, FaintColumnsOfTheValuesKeepTheirBits) {
  Case made(12);
  const Value values =
      made.input(scaled_noise(made, {1, 2, 64, 64}, [](std::int64_t i) { return i % 64 < 4 ? 1e-5F : 1; }));
  made.output(ops::slice(plain_attention(made.input({1, 2, 64, 64}), made.input({1, 2, 64, 64}), values), 3, 0, 4));
  const double error = error_in_words(made, in_int8());
  EXPECT_GT(error, 1e-5);
  EXPECT_LT(error, kHalfStep / 4);
}

TEST_P(WordAttention, KeysThatShareALargePartStayInF32) {
  Case made(13);
  const Value keys = made.input({1, 1, 64, 32}) + 3000;
  made.output(plain_attention(made.input({1, 1, 48, 32}), keys, made.input({1, 1, 64, 32})));
  EXPECT_LT(error_in_words(made, in_int8()), kHalfStep);
}

TEST_P(WordAttention, VerifyAllowsItsRounding) {
  Case made = attention_of_odd_sizes();
  const Value all = made.input({2, 3, 40, 8});
  made.output(plain_attention(all, all, all));
  for (const verify::LayerVerdict& layer :
       verify::judge_layers(*made.graph, compiler::optimize(*made.graph, in_int8()), in_int8(), made.inputs, 1, false))
    EXPECT_EQ(layer.objection, "") << layer.algorithm;
}

TEST_P(Imitation, ATrialRoundsAsTheTargetDoes) {
  Case made = attention_of_odd_sizes();
  made.output(made.conv(made.input({1, 28, 28, 128}), 128, Window::square(2, 3, 1, 1)));
  for (const ElementType precision : {ElementType::bf16, ElementType::i8}) {
    compiler::Options real{{.target = find_target("x86-64-v4-bf16"), .precision = precision}};
    real.int8 = {.is_calibrated = false, .allows_words = true};
    const graph::GraphPtr optimized = compiler::optimize(*made.graph, real);
    const compiler::Options trial{
        {.target = find_target(GetParam()), .level = 2, .precision = precision, .imitated = real.code.target}};
    const double error =
        worst_error(made, *optimized, trial,
                    precision == ElementType::bf16 ? std::vector<std::string>{"rounded to bf16", "of 16 bits"}
                                                   : std::vector<std::string>{"rounded to 16 bits"});
    EXPECT_GT(error, 1e-4);
    EXPECT_LT(error, 4 * kHalfStep);
  }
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
INSTANTIATE_TEST_SUITE_P(, WordAttention, testing::Values("x86-64-v3", "x86-64-v4-vnni"), target_test_name);
INSTANTIATE_TEST_SUITE_P(, Imitation, testing::Values("x86-64-v3", "aarch64"), target_test_name);
INSTANTIATE_TEST_SUITE_P(, Bf16Attention, testing::Values("x86-64-v4-bf16", "aarch64-bf16"), target_test_name);

}  // namespace planish::test
