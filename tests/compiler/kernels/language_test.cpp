#include "ir/graph/language.h"

#include <cmath>

#include "io/quant/integer_form.h"
#include "io/quant/quant.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/stored_weights.h"
#include "support/guarded_run.h"

namespace planish::test {

using graph::Value;

namespace {

constexpr double kLanguageTolerance = 2e-5;
constexpr double kByteTolerance = 2e-2;
constexpr int kRun = io::kRunLength;
constexpr std::array kIntegerTypes{DType::q4_0, DType::q4_1, DType::q5_0, DType::q5_1, DType::q8_0,   DType::q2_k,
                                   DType::q3_k, DType::q4_k, DType::q5_k, DType::q6_k, DType::iq4_nl, DType::iq4_xs};

/// Random bytes, so every code and step occurs. Blocks are drawn again until their scales are sane.
Value random_blocks(Case& made, DType dtype, const Extents& shape) {
  Tensor weights(dtype, shape);
  std::vector<float> values(info(dtype).block_length);
  for (std::size_t start = 0; start < weights.buffer().size();) {
    const std::span<std::byte> block(weights.mutable_data() + start, info(dtype).block_bytes);
    for (std::byte& byte : block) byte = static_cast<std::byte>(made.random.below(256));
    io::dequantize_blocks(dtype, block, values.data());
    const auto below = [&](float bound) {
      return std::ranges::all_of(values, [=](float x) { return std::abs(x) < bound; });
    };
    if (below(8) && !below(0.125F)) start += block.size();
  }
  return ops::constant(*made.graph, weights);
}

/// Rows that rounding to 8 bits does not change, so that any error is the kernel's.
Value rounded_rows(Case& made, std::int64_t rows, std::int64_t depth) {
  std::vector<float> values(rows * depth);
  for (std::size_t start = 0; start < values.size(); start += kRun) {
    const float scale = std::ldexp(1.0F, -static_cast<int>(made.random.below(3)));
    for (int i = 0; i < kRun; ++i) values[start + i] = scale * (static_cast<float>(made.random.below(127)) - 63);
    const std::size_t peak = start + made.random.below(kRun);
    values[peak] = scale * (made.random.below(2) == 0 ? 127.0F : -127.0F);
    values[peak ^ 1U] = 0;
  }
  const std::string size = fmt::format("rows{}", made.inputs.size());
  made.sizes[size] = rows;
  const Value x = made.input({Dim::symbol(size), depth});
  made.inputs.back().tensor = Tensor::of(DType::f32, {rows, depth}, values);
  return x;
}

Value some_positions(Case& made) { return made.input(Tensor::of<std::int64_t>(DType::i64, {5}, {0, 36, 17, 99, -1})); }

}  // namespace

using Language = OnEachTarget;

TEST_P(Language, EveryIntegerTypeIsMultipliedExactly) {
  Case made(1);
  const std::array rows{rounded_rows(made, 1, 512), rounded_rows(made, 7, 512)};
  const Value positions = some_positions(made);
  for (const DType dtype : kIntegerTypes) {
    const Value weights = random_blocks(made, dtype, {37, 512});
    for (const Value x : rows) made.output(ops::matmul(x, ops::StoredWeights{weights}));
    made.output(ops::gather(ops::StoredWeights{weights}, positions));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kLanguageTolerance, {"q4_0 by 8 bits", "iq4_xs by 8 bits"}));
}

TEST_P(Language, ProductsCoverBandsPanelsAndEpilogues) {
  Case made(2);
  for (const auto& [rows, columns] : {std::pair(1, 832), {2, 3}, {131, 96}, {64, 48}}) {
    const Value y =
        ops::matmul(rounded_rows(made, rows, 96), ops::StoredWeights{random_blocks(made, DType::q4_0, {columns, 96})});
    made.output(ops::relu(y + made.weight({columns})) * made.input(y.shape()));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kLanguageTolerance));
}

TEST_P(Language, TheLargestCodesDoNotSaturate) {
  Case made(3);
  std::vector<float> values(3L * 256, 1);
  std::fill_n(values.begin() + 256, 256, -1);
  std::fill_n(values.begin() + 512, 256, 0);
  const Value x = made.input(Tensor::of(DType::f32, {3, 256}, values));
  for (const DType dtype : io::quantization_targets())
    made.output(
        ops::matmul(x, ops::StoredWeights{ops::constant(*made.graph, io::quantize(made.inputs[0].tensor, dtype))}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kByteTolerance));
}

TEST_P(Language, FloatsAndExactProductsRoundNothing) {
  Case made(4);
  made.sizes["n"] = 9;
  const std::array rows{made.input({1, 256}), made.input({Dim::symbol("n"), 256})};
  const Value positions = some_positions(made);
  std::vector all{random_blocks(made, DType::q4_k, {37, 256})};
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32})
    all.push_back(ops::cast(made.weight({37, 256}), dtype));
  for (const Value weights : all) {
    for (const Value x : rows) made.output(ops::matmul(x, ops::StoredWeights{weights}));
    made.output(ops::gather(ops::StoredWeights{weights}, positions));
  }
  kernels::Options exact = options();
  exact.exact = true;
  EXPECT_TRUE(agrees_with_interpreter(made, exact, kLanguageTolerance));
}

TEST_P(Language, AttentionCoversGroupsWindowsSlopesAndLimits) {
  for (const int positions : {1, 139}) {
    Case made(5);
    made.sizes["n"] = positions;
    const auto heads = [&](std::int64_t count, std::int64_t length) {
      return made.input({Dim::symbol("n"), count, length});
    };
    made.output(ops::cached_attention(heads(6, 16), heads(2, 16), heads(2, 16), {.scale = 2}));
    made.output(ops::cached_attention(heads(7, 10), heads(1, 10), heads(1, 19), {.score_limit = 2, .window = 70}));
    made.output(ops::cached_attention(heads(2, 80), heads(2, 80), heads(2, 80), {.slopes = made.weight({2}, 0.1)}));
    EXPECT_TRUE(agrees_with_interpreter(made, options(), kLanguageTolerance));
  }
}

TEST_P(Language, AttentionKeepsHalves) {
  Case made(6);
  const auto heads = [&](std::int64_t count) { return made.input({70, count, 24}); };
  made.output(ops::cached_attention(heads(4), heads(2), heads(2), {.cache = DType::f16}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-3, {"in f16"}));
}

INSTANTIATE_TEST_SUITE_P(Targets, Language, testing::ValuesIn(testable_targets(DType::i8)), target_test_name);

TEST(StoredWeights, TypesWithoutIntegerProductsAreRecoded) {
  Case made(7);
  const Value x = made.input({3, 256});
  for (const DType dtype : {DType::iq2_xxs, DType::iq3_s, DType::tq2_0})
    made.output(ops::matmul(x, ops::StoredWeights{random_blocks(made, dtype, {5, 256})}));
  EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}, kByteTolerance, {"q8_0 by 8 bits"}));
}

}  // namespace planish::test
