#include "ir/graph/stored_weights.h"

#include <array>
#include <cmath>
#include <numeric>

#include "base/minifloat.h"
#include "base/quantization.h"
#include "compiler/kernels/gemm/block_layout.h"
#include "compiler/kernels/gemm/tile.h"
#include "io/quant/quant.h"
#include "ir/graph/arithmetic.h"
#include "support/guarded_run.h"
#include "support/random_weights.h"
#include "verify/compare.h"

namespace planish::test {

using graph::Value;

namespace {

constexpr double kSumTolerance = 2e-5;
constexpr double kByteTolerance = 2e-2;
constexpr double kWordTolerance = 3e-4;

/// Products that are paired round their activations to fewer steps.
float largest_code(const Target& target, ElementType dtype) {
  const Quantization& type = *quantization_of(dtype);
  return kernels::pairs_integers(target) && type.highest_level() < 16 && type.group >= kSubblockLength ? 120 : 127;
}

/// One row and seven, which rounding for a product with weights of `dtype` does not change.
std::array<Value, 2> rows_for(Case& made, const Target& target, ElementType dtype, std::int64_t depth) {
  const float largest = largest_code(target, dtype);
  return {rounded_rows(made, 1, depth, largest), rounded_rows(made, 7, depth, largest)};
}

/// Multiplies one row and seven by weights of each type, and gathers from them.
testing::AssertionResult multiplies_exactly(const kernels::KernelOptions& options, std::span<const ElementType> dtypes,
                                            std::string_view activations) {
  Case made(1);
  const Value positions = some_positions(made);
  std::vector<std::string> algorithms;
  for (const ElementType dtype : dtypes) {
    const Value weights = random_blocks(made, dtype, {37, 512});
    for (const Value x : rows_for(made, options.target, dtype, 512))
      made.output(ops::matmul(x, ops::StoredWeights{weights}));
    made.output(ops::gather(ops::StoredWeights{weights}, positions));
    algorithms.push_back(fmt::format("{} by {}", name_of(dtype), activations));
  }
  return agrees_with_interpreter(made, options, kSumTolerance, algorithms);
}

std::vector<ElementType> named_types() {
  std::vector<ElementType> all;
  for (const auto some :
       std::initializer_list<std::span<const ElementType>>{kGgufTypes, kFp4AndTernaryTypes, kGridTypes, kFp8Types})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

}  // namespace

using StoredWeights = OnEachTarget;

TEST_P(StoredWeights, PlainGgufTypesAreMultipliedExactly) {
  EXPECT_TRUE(multiplies_exactly(options(), kGgufTypes, "8 bits"));
}

TEST_P(StoredWeights, ProductsCoverStripsPanelsAndEpilogues) {
  Case made(2);
  for (const auto& [rows, columns] : {std::pair(1, 832), {2, 3}, {131, 96}, {64, 48}}) {
    const Value y = ops::matmul(rounded_rows(made, rows, 96, largest_code(options().target, ElementType::q4_0)),
                                ops::StoredWeights{random_blocks(made, ElementType::q4_0, {columns, 96})});
    made.output(ops::relu(y + made.weight({columns})) * made.input(y.shape()));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kSumTolerance));
}

TEST_P(StoredWeights, TheLargestCodesDoNotSaturate) {
  Case made(3);
  std::vector<float> values(3L * 256, 1);
  std::fill_n(values.begin() + 256, 256, -1);
  std::fill_n(values.begin() + 512, 256, 0);
  const Value x = made.input(HostTensor::of(ElementType::f32, {3, 256}, values));
  for (const ElementType dtype : io::quantization_targets())
    made.output(
        ops::matmul(x, ops::StoredWeights{ops::constant(*made.graph, io::quantize(made.inputs[0].tensor, dtype))}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kByteTolerance));
}

TEST_P(StoredWeights, ExtremeCodesMeetExtremeLevelsInEveryOrder) {
  Case made(16);
  for (const ElementType dtype : {ElementType::q4_0, ElementType::q4_1}) {
    const auto extremes = [&](std::int64_t rows, float low, float high) {
      HostTensor tensor(ElementType::f32, {rows, 64});
      for (float& x : tensor.mutable_values<float>()) x = made.random.below(2) == 0 ? low : high;
      return tensor;
    };
    const Value weights = ops::constant(*made.graph, io::quantize(extremes(64, -8, 7), dtype));
    made.output(ops::matmul(made.input(extremes(23, -1, 1)), ops::StoredWeights{weights}));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kSumTolerance));
}

TEST_P(StoredWeights, OutliersDoNotCoarsenTheirNeighbours) {
  // The weights ignore the outliers, so a single rounding would lose all that shares their sub-blocks.
  constexpr std::int64_t kRows = 101;
  Case made(14);
  const Value x = made.input({kRows, 512});
  const std::span<float> values = made.inputs[0].tensor.mutable_values<float>();
  HostTensor weights =
      HostTensor::of(ElementType::f32, {9, 512}, std::vector(values.begin(), values.begin() + 9L * 512));
  for (std::size_t row = 0; row < 9; ++row)
    weights.mutable_values<float>()[row * 512 + 40] = weights.mutable_values<float>()[row * 512 + 300] = 0;
  for (std::size_t row = 0; row < kRows; row += 4) values[row * 512 + 40] = values[row * 512 + 300] = 300;
  for (const ElementType dtype : {ElementType::q8_0, ElementType::q4_0, ElementType::q6_k}) {
    const ops::StoredWeights stored{.matrix = ops::constant(*made.graph, io::quantize(weights, dtype)),
                                    .fears_outliers = dtype == ElementType::q6_k};
    for (const std::int64_t rows : {kRows, 5L, 1L}) made.output(ops::matmul(ops::slice(x, 0, 0, rows), stored));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-3));
}

TEST_P(StoredWeights, ARowHasTheSameBitsAloneAndInATile) {
  Case made(17);
  made.sizes["n"] = 11;
  const Value x = made.input({Dim::symbol("n"), 256});
  made.inputs[0].tensor.mutable_values<float>()[100] = 50;
  for (const ElementType dtype : {ElementType::q4_0, ElementType::q4_k, ElementType::q5_k, ElementType::q6_k}) {
    const ops::StoredWeights weights{random_blocks(made, dtype, {20, 256})};
    made.output(ops::matmul(x, weights));
  }
  const compiler::Artifact artifact = compiler::compile(*made.graph, {options()});
  const std::vector<NamedTensor> together = run_guarded(artifact, options().target, made);
  made.inputs[0].tensor = {ElementType::f32, {1, 256}, made.inputs[0].tensor.buffer().slice(0, 256 * sizeof(float))};
  const std::vector<NamedTensor> alone = run_guarded(artifact, options().target, made);
  for (std::size_t i = 0; i < alone.size(); ++i)
    EXPECT_TRUE(std::ranges::equal(alone[i].tensor.values<float>(), together[i].tensor.values<float>().first(20))) << i;
}

TEST_P(StoredWeights, TinyHugeAndNonFiniteRowsKeepToThemselves) {
  Case made(18);
  const ops::StoredWeights weights{random_blocks(made, ElementType::q4_0, {20, 64})};
  const Value x = rounded_rows(made, 6, 64, largest_code(options().target, ElementType::q4_0));
  made.inputs.back().tensor.mutable_values<float>()[70] = NAN;
  for (const double scale : {0x1p-110, 0x1p90}) made.output(ops::matmul(x * scale, weights));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kSumTolerance));
}

TEST_P(StoredWeights, ActivationsNearTheLargestFloatGiveFiniteResults) {
  Case made(19);
  for (const ElementType dtype : {ElementType::q4_0, ElementType::q4_k, ElementType::q6_k}) {
    const ops::StoredWeights weights{random_blocks(made, dtype, {20, 256})};
    // Sub-blocks of different sizes give some of these rows second terms.
    for (const std::int64_t rows : {1, 7}) {
      const Value x = made.input({rows, 256});
      for (float& each : made.inputs.back().tensor.mutable_values<float>().first(32)) each *= 30;
      made.output(ops::matmul(x * 1e34, weights));
    }
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kByteTolerance));
}

TEST_P(StoredWeights, FloatsAndExactProductsRoundNothing) {
  Case made(4);
  made.sizes["n"] = 9;
  const std::array rows{made.input({1, 256}), made.input({Dim::symbol("n"), 256})};
  const Value positions = some_positions(made);
  std::vector all{random_blocks(made, ElementType::q4_k, {37, 256}),
                  random_affine(made, 8, 16, ElementType::f16, ZeroPoint::real)};
  for (const ElementType dtype : {ElementType::f16, ElementType::bf16, ElementType::f32})
    all.push_back(ops::cast(made.weight({37, 256}), dtype));
  for (const Value weights : all) {
    for (const Value x : rows) made.output(ops::matmul(x, ops::StoredWeights{weights}));
    made.output(ops::gather(ops::StoredWeights{weights}, positions));
  }
  kernels::KernelOptions exact = options();
  exact.exact = true;
  EXPECT_TRUE(agrees_with_interpreter(made, exact, kSumTolerance));
}

TEST_P(StoredWeights, AffineTypesAreMultipliedExactly) {
  Case made(8);
  const Value positions = some_positions(made);
  for (const Value weights : {random_affine(made, 2, 16, ElementType::bf16, ZeroPoint::integer),
                              random_affine(made, 4, 128, ElementType::f32, ZeroPoint::fixed),
                              random_affine(made, 8, 64, ElementType::f16, ZeroPoint::integer),
                              random_affine(made, 4, 32, ElementType::f32, ZeroPoint::integer)}) {
    for (const Value x : rows_for(made, options().target, weights.dtype(), 256))
      made.output(ops::matmul(x, ops::StoredWeights{weights}));
    made.output(ops::gather(ops::StoredWeights{weights}, positions));
  }
  EXPECT_TRUE(
      agrees_with_interpreter(made, options(), kSumTolerance,
                              {"q2_g16_bf16_zp by 8 bits", "q4_g128_f32 by 8 bits", "q8_g64_f16_zp by 8 bits"}));
}

INSTANTIATE_TEST_SUITE_P(Targets, StoredWeights, testing::ValuesIn(testable_targets(ElementType::i8)),
                         target_test_name);

using CodedWeights = OnEachTarget;

TEST_P(CodedWeights, Fp4AndTernaryTypesAreMultipliedExactly) {
  EXPECT_TRUE(multiplies_exactly(options(), kFp4AndTernaryTypes, "8 bits"));
}

TEST_P(CodedWeights, GridTypesAreMultipliedExactly) {
  EXPECT_TRUE(multiplies_exactly(options(), kGridTypes, "8 bits"));
}

TEST_P(CodedWeights, Fp8IsMultipliedInF32) { EXPECT_TRUE(multiplies_exactly(options(), kFp8Types, "f32")); }

// Unpacking depends on the vectors' width and the bytes' sign, and not on the instruction that multiplies.
INSTANTIATE_TEST_SUITE_P(Targets, CodedWeights, testing::Values("x86-64-v3", "x86-64-zen5", "aarch64-i8mm"),
                         target_test_name);

using HalvesAsWords = OnEachTarget;

TEST_P(HalvesAsWords, ProductsAndRowsKeepFourDigits) {
  Case made(12);
  made.sizes["n"] = 13;
  const Value positions = some_positions(made);
  // The depths are cut into blocks of 256 and of 144.
  for (const auto& [dtype, depth] : {std::pair(ElementType::bf16, 512), {ElementType::f16, 288}}) {
    const ops::StoredWeights weights{ops::cast(made.weight({77, depth}), dtype)};
    for (const Dim& rows : {Dim(1), Dim::symbol("n")})
      made.output(ops::relu(ops::matmul(made.input({rows, depth}), weights) + made.weight({77})));
    made.output(ops::gather(weights, positions));
  }
  // One expert takes two strips.
  std::vector<std::int64_t> choices(150, 2);
  choices[3] = choices[90] = 0;
  const ops::StoredWeights stack{ops::cast(made.weight({3, 5, 32}), ElementType::f16),
                                 made.input(HostTensor::of(ElementType::i64, {150}, choices))};
  made.output(ops::matmul(made.input({150, 32}), stack));
  made.output(ops::gather(stack, stack.experts * 2));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kWordTolerance, {"bf16 by 16 bits", "rows of f16 in 16 bits"}));
}

TEST_P(HalvesAsWords, NoSumOverflowsAtAnyScale) {
  // Rows that are parallel to the weights give the largest sums, whether they are flat or have one element.
  Case made(13);
  std::vector<float> shapes(3L * 256, 0);
  std::fill_n(shapes.begin(), 256, 255.0F / 256);
  shapes[256 + 7] = -255.0F / 256;
  const Value unit = ops::constant(*made.graph, HostTensor::of(ElementType::f32, {3, 256}, shapes));
  const Value x = made.input(HostTensor::of(ElementType::f32, {3, 256}, shapes));
  for (const double scale : {1.0, 0x1p-90, 0x1p100})
    made.output(ops::matmul(x * scale, ops::StoredWeights{ops::cast(unit / scale, ElementType::bf16)}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kWordTolerance, {"by 16 bits"}));
}

INSTANTIATE_TEST_SUITE_P(Targets, HalvesAsWords, testing::ValuesIn(testable_targets(ElementType::i16)),
                         target_test_name);

using WeightsWithOffsets = OnEachTarget;

TEST_P(WeightsWithOffsets, OnlyCodesOfWholeBytesNeedF32) {
  Case made(10);
  const Value x = rounded_rows(made, 1, 256);
  for (const Value weights :
       {random_with_offsets(made, 3, 128, ElementType::bf16), random_with_offsets(made, 8, 32, ElementType::f32)})
    made.output(ops::matmul(x, ops::StoredWeights{weights}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kSumTolerance,
                                      {"q3_g128_bf16_offset by 8 bits", "q8_g32_f32_offset by f32"}));
}

// One target multiplies unsigned bytes, and the other signed ones.
INSTANTIATE_TEST_SUITE_P(Targets, WeightsWithOffsets, testing::Values("x86-64-v3", "aarch64-dotprod"),
                         target_test_name);

TEST(StoredWeightsHere, EveryTypeIsMultipliedInF32) {
  Case made(9);
  const Value x = made.input({2, 256});
  for (const ElementType dtype : named_types())
    made.output(ops::matmul(x, ops::StoredWeights{.matrix = random_blocks(made, dtype, {5, 256}), .is_exact = true}));
  EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}, kSumTolerance,
                                      {"q2_k by f32", "mxfp4 by f32", "iq1_m by f32"}));
}

TEST(StoredWeightsHere, EachRowUsesItsExpert) {
  // First a strip for each row, with numbers out of range. Then an expert with two strips, and one with none.
  std::vector<std::int64_t> crowded(120, 3);
  for (std::size_t row = 0; row < crowded.size(); row += 7) crowded[row] = static_cast<std::int64_t>(row % 2);
  for (const std::vector<std::int64_t>& choices : {std::vector<std::int64_t>{9, -1, 1}, crowded}) {
    Case made(10);
    const Value x = rounded_rows(made, std::ssize(choices), 64, largest_code(find_target("native"), ElementType::q4_0));
    const Value experts = made.input({x.dim(0)}, ElementType::i64);
    made.inputs.back().tensor = HostTensor::of(ElementType::i64, {std::ssize(choices)}, choices);
    const Value blocks = random_blocks(made, ElementType::q4_0, {4, 37, 64});
    for (const ops::StoredWeights& weights :
         {ops::StoredWeights{blocks, experts}, {blocks, experts, true}, {made.weight({4, 37, 64}), experts}}) {
      made.output(ops::matmul(x, weights) + made.input({x.dim(0), 37}));
      made.output(ops::gather(weights, experts * 11));
    }
    EXPECT_TRUE(
        agrees_with_interpreter(made, {find_target("native")}, kSumTolerance, {"by 8 bits", "by f32", "by expert"}));
  }
}

TEST(StoredWeightsHere, OlderCpusReadWidePanelsInPieces) {
  Case made(15);
  const Value blocks = random_blocks(made, ElementType::q4_k, {70, 512});
  const Value halves = ops::cast(made.weight({70, 512}), ElementType::f16);
  for (const std::int64_t rows : {1, 7}) {
    const Value x = rounded_rows(made, rows, 512);
    for (const ops::StoredWeights& weights : {ops::StoredWeights{blocks}, {blocks, {}, true}, {halves}})
      made.output(ops::matmul(x, weights));
  }
  for (const ElementType dtype : {ElementType::tq1_0, ElementType::iq3_s, ElementType::fp8_g128})
    made.output(ops::matmul(made.input(rounded_activations(made, 1, 512)),
                            ops::StoredWeights{random_blocks(made, dtype, {70, 512})}));
  const Target target = find_target("x86-64-v2,x86-64-v3,x86-64-v4-vnni");
  const compiler::Artifact artifact = compiler::compile(*made.graph, {{target}});
  for (const std::string cpu : {"Haswell", "Nehalem"}) {
    const std::vector<NamedTensor> outputs = run_guarded(artifact, target, made, {.emulated_cpu = cpu});
    for (const verify::OutputComparison& output : verify::compare_with_reference(*made.graph, made.inputs, outputs))
      EXPECT_LT(output.error, kWordTolerance) << output.name << " on " << cpu;
  }
}

TEST(StoredWeightsHere, PassesLeaveTheLayoutAlone) {
  // Folding this scale into a square matrix [N, K], as into [K, N], would scale the wrong axis.
  Case made(11);
  made.output(ops::matmul(made.input({3, 32}), ops::StoredWeights{made.weight({32, 32})}) * made.weight({32}));
  EXPECT_TRUE(agrees_with_interpreter(made, {.target = find_target("native"), .precision = ElementType::bf16}));
}

TEST(StoredWeightsHere, PackingAddsAtMostFourPerCent) {
  Case made(20);
  for (const ElementType dtype : named_types()) {
    const Value weights = random_blocks(made, dtype, {64, 256});
    const Value packed = kernels::BlockLayout(find_target("native"), weights).packed();
    EXPECT_LE(product(packed.shape()).constant(), 1.04 * byte_size(dtype, {64, 256})) << name_of(dtype);
  }
}

TEST(StoredWeightsHere, GatheredRowsHaveTheDequantisedBits) {
  // The bytes are not sifted, so scales are also subnormal, huge and not finite.
  Case made(21);
  std::vector<std::int64_t> rows(64);
  std::iota(rows.begin(), rows.end(), 0);
  const Value positions = made.input(HostTensor::of(ElementType::i64, {64}, rows));
  std::vector<HostTensor> expected;
  for (const ElementType dtype : {ElementType::mxfp4, ElementType::nvfp4, ElementType::tq1_0, ElementType::q1_0,
                                  ElementType::iq1_m, ElementType::iq2_xs, ElementType::iq3_xxs}) {
    HostTensor weights(dtype, {64, 1024});
    std::generate_n(weights.mutable_data(), weights.buffer().size(),
                    [&] { return static_cast<std::byte>(made.random.below(256)); });
    made.output(ops::gather(ops::StoredWeights{ops::constant(*made.graph, weights)}, positions));
    expected.push_back(io::dequantize(weights));
  }
  const Target target = find_target("native");
  const std::vector<NamedTensor> outputs = run_guarded(compiler::compile(*made.graph, {{target}}), target, made);
  const auto are_same = [](float a, float b) {
    return std::isnan(a) ? std::isnan(b) : std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
  };
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(std::ranges::equal(outputs[i].tensor.values<float>(), expected[i].values<float>(), are_same)) << i;
}

TEST(StoredWeightsHere, PlainFp8KeepsEveryCodeAndItsNan) {
  // Row r has the code r once, and zeros otherwise.
  Case made(22);
  HostTensor codes(ElementType::f8e4m3, {256, 32});
  std::fill_n(codes.mutable_data(), codes.size(), std::byte{0});
  for (int row = 0; row < 256; ++row) codes.mutable_data()[row * 32 + row % 32] = static_cast<std::byte>(row);
  const Value ones = made.input(HostTensor::of(ElementType::f32, {1, 32}, std::vector<float>(32, 1)));
  made.output(ops::matmul(ones, ops::StoredWeights{ops::constant(*made.graph, codes)}));
  const Target target = find_target("native");
  const HostTensor sums = run_guarded(compiler::compile(*made.graph, {{target}}), target, made)[0].tensor;
  for (int code = 0; code < 256; ++code) {
    const float expected = Minifloat(ElementType::f8e4m3).decode(code);
    const float sum = sums.values<float>()[code];
    EXPECT_TRUE(std::isnan(expected) ? std::isnan(sum) : sum == expected) << code << " gave " << sum;
  }
}

TEST(StoredWeightsHere, ExpertsOfEachCodingKeepToTheirPanels) {
  Case made(23);
  const Target target = find_target("native");
  std::vector<std::int64_t> choices(30, 2);
  choices[3] = choices[20] = 0;
  const Value experts = made.input(HostTensor::of(ElementType::i64, {30}, choices));
  for (const ElementType dtype : {ElementType::mxfp4, ElementType::tq1_0, ElementType::iq2_s, ElementType::fp8_g128}) {
    const ops::StoredWeights weights{random_blocks(made, dtype, {3, 70, 256}), experts};
    made.output(ops::matmul(made.input(rounded_activations(made, 30, 256, largest_code(target, dtype))), weights));
    made.output(ops::gather(weights, experts * 33));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, {target}, kSumTolerance));
}

TEST(StoredWeightsHere, TypesFromBeforeGgufAreRecoded) {
  Case made(7);
  const Value x = made.input({3, 256});
  for (const ElementType dtype : {ElementType::q4_2, ElementType::q5_0_v0})
    made.output(ops::matmul(x, ops::StoredWeights{random_blocks(made, dtype, {5, 256})}));
  EXPECT_TRUE(
      agrees_with_interpreter(made, {find_target("native")}, kByteTolerance, {"q8_0 by 8 bits", "q5_0 by 8 bits"}));
}

}  // namespace planish::test
