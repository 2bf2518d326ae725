// The paths that small random networks do not reach.
#include <cmath>

#include "ir/graph/arithmetic.h"
#include "ir/graph/bands.h"
#include "ir/graph/control.h"
#include "ir/layers/norms.h"
#include "support/guarded_run.h"

namespace planish::test {

using enum kernels::ConvAlgorithm;

using graph::Reduction;
using graph::Value;
using graph::Window;

namespace {

constexpr double kTolerance = 2e-5;
const Dim kBatch = Dim::symbol("n");

Value with_epilogue(Case& made, Value y) {
  return ops::relu(ops::add(ops::add(y, made.weight({y.dim(-1).constant()})), made.input(y.shape())));
}

kernels::KernelOptions forcing(kernels::KernelOptions options, const kernels::KnobSettings& settings) {
  options.tuning[kernels::kEveryLayer] = settings;
  return options;
}

}  // namespace

using Generators = OnEachTarget;

TEST_P(Generators, WinogradCoversRaggedPatchesAndChannels) {
  Case made(1);
  made.sizes = {{"n", 3}, {"h", 17}, {"w", 7}};
  for (const Shape& shape :
       {Shape{1, 33, 17, 33}, Shape{kBatch, 16, 16, 64}, Shape{1, Dim::symbol("h"), Dim::symbol("w"), 48}}) {
    const Value x = made.input(shape);
    made.output(with_epilogue(made, made.conv(x, 65, Window::square(2, 3, 1, 1))));
    made.output(made.conv(x, 32, {{3, 3}, {1, 1}, {1, 1}, {0, 2}, {3, 0}}));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, forcing(options(), {setting(kernels::kAlgorithmKnob, winograd_4x4)}),
                                      kTolerance, {"F(4x4),"}));
  EXPECT_TRUE(agrees_with_interpreter(made,
                                      forcing(options(), {setting(kernels::kAlgorithmKnob, winograd_4x4_from_1d)}),
                                      kTolerance, {"F(4x4) from 1D"}));
  kernels::KernelOptions small = options();
  small.small = true;
  EXPECT_TRUE(agrees_with_interpreter(made, small, kTolerance, {"F(4x4) from taps"}));
}

TEST_P(Generators, WinogradSparesProductsThatOnlyTheOverhangNeeds) {
  Case made(15);
  for (const auto& [height, width] : {std::pair{7, 7}, {14, 14}, {1, 2}, {8, 9}, {10, 4}, {2, 19}})
    made.output(with_epilogue(made, made.conv(made.input({1, height, width, 35}), 9, Window::square(2, 3, 1, 1))));
  made.output(made.conv(made.input({1, 8, 7, 16}), 17, Window::square(2, 3)));
  for (const kernels::ConvAlgorithm form : {winograd_2x2, winograd_4x4, winograd_4x4_from_1d, winograd_4x4_from_taps})
    EXPECT_TRUE(agrees_with_interpreter(made, forcing(options(), {setting(kernels::kAlgorithmKnob, form)}), kTolerance,
                                        {"Winograd"}));

  Case larger(16);
  for (const int taps : {4, 5})
    larger.output(larger.conv(larger.input({1, 7, 11, 16}), 9, Window::square(2, taps, 1, 1)));
  for (const kernels::ConvAlgorithm form : {winograd_2x2, winograd_3x3})
    EXPECT_TRUE(agrees_with_interpreter(larger, forcing(options(), {setting(kernels::kAlgorithmKnob, form)}),
                                        kTolerance, {"Winograd"}));
}

TEST_P(Generators, WinogradSharesLargeWeightsBetweenThreads) {
  Case made(2);
  made.sizes["n"] = 4;
  made.output(with_epilogue(made, made.conv(made.input({kBatch, 7, 8, 257}), 145, Window::square(2, 3, 1, 1))));
  kernels::KernelOptions chosen = options();
  chosen.target.memory_bytes_per_cycle = chosen.target.vector_bytes * chosen.target.fma_per_cycle / 16;
  chosen.target.l2_bytes = 256 << 10;
  EXPECT_TRUE(agrees_with_interpreter(made, forcing(chosen, {setting(kernels::kAlgorithmKnob, winograd_2x2)}),
                                      kTolerance, {"F(2x2)"}));
  chosen.small = true;
  EXPECT_TRUE(agrees_with_interpreter(made, chosen, kTolerance, {"from taps"}));
}

TEST_P(Generators, WinogradGivesOneResultHoweverThreadsShareItsBlocks) {
  Case made(18);
  // One block, and more.
  for (const int height : {7, 23, 41})
    made.output(made.conv(made.input({1, height, 30, 16}), 75, Window::square(2, 3, 1, 1)));
  kernels::KernelOptions chosen =
      forcing(options(), {setting(kernels::kAlgorithmKnob, winograd_4x4), setting(kernels::kSharesBlocksKnob, true)});
  chosen.target.l2_bytes = 128 << 10;
  EXPECT_TRUE(agrees_with_interpreter(made, chosen, kTolerance));
  const compiler::Artifact artifact = compiler::compile(*made.graph, {chosen});
  const std::vector<NamedTensor> alone = run_guarded(artifact, chosen.target, made);
  for (const int threads : {2, 4, 6}) {
    const std::vector<NamedTensor> shared = run_guarded(artifact, chosen.target, made, {threads});
    for (std::size_t i = 0; i < alone.size(); ++i)
      EXPECT_TRUE(std::ranges::equal(alone[i].tensor.buffer().bytes(), shared[i].tensor.buffer().bytes())) << threads;
  }
}

TEST_P(Generators, WinogradTakesStridesDilationsAndLargerWindows) {
  Case made(10);
  made.sizes = {{"h", 11}, {"w", 14}};
  const Value x = made.input({2, Dim::symbol("h"), Dim::symbol("w"), 17});
  made.output(ops::relu(made.conv(x, 19, {{3, 3}, {2, 2}, {1, 1}, {1, 0}, {1, 1}})));
  made.output(with_epilogue(made, made.conv(x, 19, {{3, 3}, {1, 1}, {2, 3}, {2, 3}, {2, 3}})));
  made.output(made.conv(x, 19, Window::square(2, 5, 1, 2)));
  const kernels::KernelOptions small_patches = forcing(options(), {setting(kernels::kAlgorithmKnob, winograd_2x2)});
  for (const kernels::Step& step : kernels::lower(*made.graph, small_patches).steps)
    EXPECT_TRUE(step.algorithm.starts_with("Winograd F(2x2)")) << step.layer;
  EXPECT_TRUE(agrees_with_interpreter(made, small_patches, kTolerance));

  Case picture(11);
  picture.sizes = made.sizes;
  for (const Shape& shape : {Shape{1, 3, Dim::symbol("h"), Dim::symbol("w")}, Shape{2, 4, 15, 12}})
    picture.output(picture.conv(ops::channels_last(picture.input(shape)), 33, Window::square(2, 7, 2, 3)));
  EXPECT_TRUE(agrees_with_interpreter(picture, forcing(options(), {setting(kernels::kAlgorithmKnob, winograd_3x3)}),
                                      kTolerance, {"F(3x3)"}));
}

TEST_P(Generators, DeepProductsGoInParts) {
  Case made(12);
  made.sizes["n"] = 61;
  made.output(with_epilogue(made, ops::matmul(made.input({kBatch, 1200}), made.weight({1200, 101}, 0.1))));
  made.output(made.conv(made.input({1, 7, 9, 1100}), 50, Window::square(2, 1)));
  made.output(with_epilogue(made, made.conv(made.input({1, 8, 7, 130}), 35, {{3, 3}, {1, 1}, {5, 9}, {5, 9}, {5, 9}})));
  kernels::KernelOptions chosen = forcing(options(), {setting(kernels::kAlgorithmKnob, direct)});
  chosen.target.l2_bytes = 32 << 10;
  chosen.target.pairing.reset();  // Paired tiles cut the depth elsewhere, as pairing_test.cpp checks.
  EXPECT_TRUE(agrees_with_interpreter(made, chosen, kTolerance, {", 3 parts", ", 4 parts", ", 9 parts"}));
  EXPECT_TRUE(agrees_with_interpreter(
      made, forcing(options(), {setting(kernels::kAlgorithmKnob, direct), setting(kernels::kSplitKKnob, 1)})));
}

TEST_P(Generators, LargePicturesGoThroughLayersInBands) {
  Case made(13);
  const Value x = made.input({1, 61, 13, 5});
  const Value wide = ops::sigmoid(made.conv(x, 40, Window::square(2, 1)));
  const Value filtered = made.conv(wide, 40, Window::square(2, 3, 1, 1), 40);
  made.output(with_epilogue(made, made.conv(filtered, 5, Window::square(2, 1))));
  made.output(ops::pool(Reduction::max, made.conv(x, 50, Window::square(2, 3, 1, 1)), Window::square(2, 3, 2, 1)));
  kernels::KernelOptions chosen = options();
  chosen.target.l2_bytes = 80 << 10;
  const graph::GraphPtr banded = compiler::optimize(*made.graph, {chosen});
  for (const graph::NamedValue& output : banded->outputs()) EXPECT_TRUE(output.value.is(ops::kBands));
  EXPECT_TRUE(agrees_with_interpreter(made, chosen));
}

TEST_P(Generators, BandsReadViewsAndBroadcastsAndFillAConcat) {
  Case made(20);
  const Value x = ops::channels_last(made.input({1, 5, 61, 13}));
  const Value wide = made.conv(x, 40, Window::square(2, 1)) * made.input({1, 1, 1, 40});
  const Value pooled = ops::pool(Reduction::max, wide, Window::square(2, 3, 1, 1)) + made.input({1, 61, 13, 40});
  made.output(ops::concat({x, pooled}, 3));
  kernels::KernelOptions chosen = options();
  chosen.target.l2_bytes = 80 << 10;
  const graph::GraphPtr banded = compiler::optimize(*made.graph, {chosen});
  EXPECT_TRUE(banded->outputs()[0].value.node().inputs[1].is(ops::kBands));
  EXPECT_TRUE(agrees_with_interpreter(made, chosen));
}

TEST_P(Generators, ThreadsTakeWholeBands) {
  Case made(17);
  made.sizes["n"] = 2;
  for (const Dim& batch : {Dim(1), kBatch}) {
    const Value stem = made.conv(made.input({batch, 63, 20, 12}), 24, Window::square(2, 4));
    made.output(ops::pool(Reduction::max, ops::relu(stem), Window::square(2, 3, 2, 1)));
  }
  kernels::KernelOptions chosen = forcing(options(), {setting(kernels::kAlgorithmKnob, winograd_3x3)});
  chosen.target.l2_bytes = 32 << 10;
  const graph::GraphPtr banded = compiler::optimize(*made.graph, {chosen});
  const kernels::Program program = kernels::lower(*banded, chosen);
  int scheduled = 0;
  for (const kernels::Command& command : program.commands) {
    const auto* choice = std::get_if<kernels::command::Branch>(&command.action);
    if (!choice) continue;
    ++scheduled;
    const auto& chains = std::get<kernels::command::ThreadChains>(choice->then.at(0).action).chains;
    for (const auto& chain : chains) EXPECT_EQ(chain.steps.size(), chains[1].steps.size());
    for (const auto& [threads, takes_bands] : {std::pair{1, 0}, {2, 1}, {3, 1}, {64, 0}})
      EXPECT_EQ(choice->condition.evaluate({{kernels::kThreads, threads}}), takes_bands);
  }
  EXPECT_EQ(scheduled, 2);
  EXPECT_TRUE(agrees_with_interpreter(made, chosen));
}

TEST_P(Generators, BandsOfTwoNodesMayHaveRowsInCommon) {
  Case made(19);
  const Value x = made.input({1, 64, 20, 24});
  const Value weights = made.weight({3, 3, 24, 24}, 0.1);
  for (const int below : {1, 0}) {
    const Value layer = ops::conv(x, weights, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {below, 1}});
    made.output(ops::pool(Reduction::max, layer, Window::square(2, 3, 2, 1)));
  }
  kernels::KernelOptions chosen = options();
  chosen.target.l2_bytes = 40 << 10;
  chosen.level = 2;
  const graph::GraphPtr banded = compiler::optimize(*made.graph, {chosen});
  for (const graph::NamedValue& output : banded->outputs()) ASSERT_TRUE(output.value.is(ops::kBands));
  EXPECT_TRUE(agrees_with_interpreter(made, chosen));
}

TEST_P(Generators, ProductsBlockRowsAndStreamWeights) {
  Case made(3);
  made.sizes["n"] = 29;
  made.output(with_epilogue(made, made.conv(made.input({1, 17, 17, 512}), 97, Window::square(2, 1))));
  made.output(made.conv(made.input({2, 9, 9, 256}), 81, Window::square(2, 3, 2, 1)));
  made.output(with_epilogue(made, ops::matmul(made.input({kBatch, 513}), made.weight({513, 257}, 0.1))));
  kernels::KernelOptions chosen = options();
  chosen.target.l2_bytes = 128 << 10;
  EXPECT_TRUE(agrees_with_interpreter(made, chosen));
}

TEST_P(Generators, ProductsTakeOperandsComputedDuringTheRun) {
  Case made(4);
  made.sizes = {{"n", 17}, {"k", 7}};
  made.output(ops::matmul(made.input({3, 1, kBatch, Dim::symbol("k")}), made.input({1, 2, Dim::symbol("k"), kBatch})));
  made.output(ops::matmul(made.weight({7, 33}), made.input({2, 33, 17})));
  made.output(ops::conv(made.input({1, 7, 7, 34}), made.input({3, 3, 17, 14}), Window::square(2, 3, 1, 1), 2));
  made.output(ops::conv(made.input({1, 7, 7, 17}), made.input({3, 3, 1, 17}), Window::square(2, 3, 1, 1), 17));
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Generators, LargeRightOperandsArePackedInEachRun) {
  Case made(5);
  made.output(with_epilogue(made, ops::matmul(made.input({13, 389}), ops::transpose(made.input({69, 389}), {1, 0}))));
  made.output(ops::matmul(made.input({12, 64}), ops::transpose(made.input({128, 64}), {1, 0})));
  made.output(ops::matmul(ops::transpose(made.input({2, 37, 19}), {0, 2, 1}), made.input({2, 37, 131})));
  kernels::KernelOptions chosen = options();
  chosen.target.l2_bytes = 64 << 10;
  EXPECT_TRUE(agrees_with_interpreter(made, chosen, kTolerance, {"packed in each run"}));
}

TEST_P(Generators, LargeReductionsReadSeveralStreams) {
  Case made(6);
  made.output(with_epilogue(made, ops::sum(ops::abs(made.input({2, 19, 1031})), {1})));
  made.output(ops::relu(ops::reduce(Reduction::max, made.input({5, 16411}), {1})));
  kernels::KernelOptions chosen = options();
  chosen.target.l2_bytes = 32 << 10;
  EXPECT_TRUE(agrees_with_interpreter(made, chosen, kTolerance, {"strips of columns", "streams of rows"}));
}

TEST(LargeOperands, MayTurnOutToBeEmpty) {
  const Shape sizes{kBatch, Dim::symbol("m"), Dim::symbol("k"), Dim::symbol("c")};
  kernels::KernelOptions options{find_target("native")};
  options.target.l2_bytes = 32 << 10;
  for (const Dim& empty : sizes) {
    Case made(8);
    for (const Dim& size : sizes) {
      made.graph->declare_size(size.str(), 300);
      made.sizes[size.str()] = size == empty ? 0 : 9;
    }
    const Value right = made.input({kBatch, sizes[2], sizes[3]});
    made.output(ops::matmul(made.input({kBatch, sizes[1], sizes[2]}), right));
    made.output(ops::sum(right, {1}));
    made.output(ops::sum(right, {2}));
    EXPECT_TRUE(agrees_with_interpreter(made, options, kTolerance, {"packed in each run", "strips of", "streams of"}))
        << empty.str();
  }
}

TEST_P(Generators, AttentionAndRowsCoverRaggedLengths) {
  const Dim queries = Dim::symbol("queries");
  const Dim keys = Dim::symbol("keys");
  for (const auto& [rows, columns] : {std::pair(1, 1), std::pair(1, 130), std::pair(2, 0), std::pair(53, 17)}) {
    Case made(7);
    made.sizes = {{"n", 2}, {"queries", rows}, {"keys", columns}};
    const auto heads = [&](const Dim& length, const Extents& order) {
      return ops::transpose(made.input({kBatch, length, 3, 20}), order);
    };
    const Value scores = ops::matmul(heads(queries, {0, 2, 1, 3}), heads(keys, {0, 2, 3, 1}));
    const Value weights = ops::softmax(scores / 3 + made.input({kBatch, 1, 1, keys}), {3});
    const Value mixed = ops::transpose(ops::matmul(weights, heads(keys, {0, 2, 1, 3})), {0, 2, 1, 3});
    made.output(layers::normalize(ops::reshape(mixed, {kBatch, queries, 60}), {2}, 1e-5).value);
    EXPECT_TRUE(agrees_with_interpreter(made, options(), kTolerance, {"attention", "rows"}));
  }
}

TEST_P(Generators, ProductsOfBytesAreExact) {
  Case made(8);
  made.sizes["n"] = 11;
  for (const std::int64_t depth : {6, 520}) {
    const Value weights = ops::cast(made.weight({depth, 37}, 140), ElementType::i8);
    made.output(ops::matmul(ops::cast(made.input({kBatch, depth}) * 300, ElementType::u8), weights));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0, {"tile"}));
}

TEST_P(Generators, LoopsAndBranchesFindMemoryForDataDependentSizes) {
  Case made(9);
  const Value x = made.input({5, 19});
  const Value trips = made.input(HostTensor::of<std::int64_t>(ElementType::i64, {}, {40}));
  const auto grow = [&](ops::Region& body, const Dim& number, const ops::Values& carried) {
    ops::Region odd(body.graph());
    ops::Region even(body.graph());
    const Value longer = ops::concat({odd(carried[0]), ops::tanh(odd(body(x)))}, 0);
    const Value next = ops::branch(body.graph(), number % 2, odd, {longer}, even, {-even(carried[0])})[0];
    return ops::Iteration{{next}, {ops::sum(next, {0})}, ops::less(ops::size_as(body.graph(), next.dim(0)), 60)};
  };
  for (const Value result : ops::repeat(*made.graph, ops::measure(trips), {x}, grow)) made.output(result);
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kTolerance));
}

TEST_P(Generators, AlikeRegionsKeepTheirOwnWeights) {
  Case made(14);
  made.sizes["n"] = 3;
  Value x = made.input({kBatch, 19});
  for (int layer = 0; layer < 2; ++layer) {
    const Value weights = made.weight({19, 19}, 0.3);
    const auto step = [&](ops::Region& body, const Dim&, const ops::Values& carried) {
      return ops::Iteration{{ops::matmul(carried[0], body(weights))}};
    };
    x = ops::repeat(*made.graph, kBatch, {x}, step)[0];
  }
  made.output(x);
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Generators, WindowsHaveAnyRank) {
  Case made(5);
  for (const Shape& shape : {Shape{2, 65, 17}, Shape{1, 5, 7, 6, 17}}) {
    const Value x = made.input(shape);
    const Window window = Window::square(x.rank() - 2, 3, 2, 1);
    made.output(made.conv(x, 7, window));
    made.output(made.conv(x, 17, window, 17));
    made.output(ops::pool(Reduction::max, x, window));
  }
  const Value line = made.input({1, 65, 7});
  made.output(ops::pool(Reduction::sum, line, Window::square(1, 41, 3, 5)));
  made.output(made.conv(line, 7, Window::square(1, 41, 3, 5), 7));
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Generators, NarrowGroupsKeepSpecialValuesToTheirOwnGroup) {
  Case made(21);
  made.sizes["w"] = 19;
  for (const std::int64_t size : {2, 4, 8, 16}) {
    const Value x = made.input({1, 4, size == 4 ? Dim::symbol("w") : 9, 3 * size});
    const std::span<float> values = made.inputs.back().tensor.mutable_values<float>();
    std::tie(values[size], values.back()) = std::pair(NAN, INFINITY);
    made.output(with_epilogue(made, made.conv(x, 3 * size, Window::square(2, 3, size == 8 ? 2 : 1, 1), 3)));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kTolerance, {"2 rotations", "4 rotations", "8 rotations"}));
}

TEST_P(Generators, FewFiltersSumAcrossLanesAndThreadsShareASignal) {
  Case made(22);
  made.sizes["n"] = 701;
  const Value signal = made.input({1, kBatch, 37});
  made.output(ops::tanh(made.conv(signal, 1, Window::square(1, 7, 1, 3))));
  made.output(made.conv(signal, 37, Window::square(1, 9, 1, 4), 37));
  made.output(with_epilogue(made, made.conv(made.input({2, 5, 6, 40}), 3, Window::square(2, 3, 1, 1))));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), kTolerance, {"summed"}));
}

TEST_P(Generators, ChannelsAreShuffledInRegisters) {
  Case made(23);
  made.sizes["n"] = 5;
  for (const ElementType dtype : {ElementType::f32, ElementType::i8}) {
    const Value groups = made.input({kBatch, 3, 2, 29}, dtype);
    const Value shuffled = ops::reshape(ops::transpose(groups, {0, 1, 3, 2}), {kBatch, 3, 58});
    made.output(ops::concat({ops::slice(shuffled, 2, 29, 29), ops::reverse(made.input({kBatch, 3, 17}, dtype), 2)}, 2));
    made.output(shuffled);
    const Value eighths = ops::transpose(made.input({kBatch, 8, 21}, dtype), {0, 2, 1});
    made.output(ops::slice(ops::reshape(eighths, {kBatch, 168}), 1, 84, 84));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0));
}

TEST_P(Generators, OtherTypesGoThroughTheTensorExpressions) {
  for (const ElementType dtype :
       {ElementType::f64, ElementType::i8, ElementType::u16, ElementType::i32, ElementType::i64}) {
    Case made(6);
    const Value x = made.input({2, 7, 5, 6}, dtype);
    const Value other = made.input(x.shape(), dtype);
    made.output(ops::conv(x, made.input({3, 3, 3, 4}, dtype), Window::square(2, 3, 2, 1), 2));
    made.output(ops::matmul(x, made.input({6, 17}, dtype)));
    made.output(ops::pool(Reduction::max, ops::neg(x), Window::square(2, 2, 1, 1)));
    made.output(ops::reduce(Reduction::max, ops::sub(x, other), {3}));
    made.output(ops::select(ops::less(x, other), ops::abs(ops::sub(x, other)), ops::div(x, other)));
    made.output(ops::cast(ops::mul(x, other), ElementType::f32));
    made.output(ops::equal(x, other));
    EXPECT_TRUE(agrees_with_interpreter(made, options(), 1e-12)) << name_of(dtype);
  }
}

TEST_P(Generators, EmptyTensorsWork) {
  Case made(7);
  made.sizes["n"] = 0;
  const Value x = made.input({kBatch, 9, 9, 32});
  made.output(ops::mean(made.conv(made.conv(x, 32, Window::square(2, 3, 1, 1)), 32, Window::square(2, 3), 32), {1, 2}));
  made.output(ops::reduce(Reduction::sum, x, {0}));
  made.output(ops::matmul(made.input({3, 0}), made.input({0, 5})));
  made.output(ops::matmul(made.input({3, kBatch}), made.input({kBatch, 5})));
  made.output(ops::concat({made.input({2, 0}), made.input({2, 3})}, 1));
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Generators, ArithmeticOnBytesEndsInAPartialVector) {
  Case made(1);
  made.sizes["n"] = 150;
  for (const Dim& length : {Dim(211), kBatch}) {
    const Value bytes = made.input({3, length}, ElementType::i8);
    const Value mask = ops::bit_xor(made.input({3, length}, ElementType::boolean), ops::less(bytes, 4));
    made.output(ops::select(mask, bytes * 37, bytes / made.input({3, 1}, ElementType::i8)));
    made.output(ops::logical_not(made.input({length}, ElementType::boolean)));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

INSTANTIATE_TEST_SUITE_P(, Generators, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
