#include "ir/graph/attention.h"

#include <cmath>

#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/stored_weights.h"
#include "ir/layers/attention.h"
#include "support/attention_cases.h"
#include "support/guarded_run.h"
#include "verify/compare.h"

namespace planish::test {

using graph::Value;

namespace {

class AttentionKernels : public OnEachTarget {};

Value unmodified(Value products, const ops::Capture& /*capture*/) { return products; }

HostTensor run_natively(const Case& made, const compiler::Artifact& artifact) {
  return run_guarded(artifact, find_target("native"), made)[0].tensor;
}

}  // namespace

TEST_P(AttentionKernels, TakeDenseKeysInPlaceAndPacked) {
  for (const int queries : {2, 31}) {
    Case made(1);
    dense_attention(made, queries);
    EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-5, {"dense keys"}));
  }
}

TEST_P(AttentionKernels, TakePagedAndRaggedKeys) {
  Case made(2);
  attention_over_sequences(made);
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-5, {"paged keys in f16", "ragged keys"}));
}

TEST_P(AttentionKernels, TakeQueriesInLanes) {
  Case made(9);
  made.sizes = {{"n", 83}, {"keys", 263}};
  // Heads side by side, with rows far enough apart for the values to be copied.
  const auto heads = [&](const Dim& length, std::int64_t width) {
    return ops::transpose(ops::slice(made.input({2, length, 27, width}), 2, 24, 3), {0, 2, 1, 3});
  };
  const Value bias = made.weight({1, 3, 49, 131});
  made.output(ops::attention({heads(49, 21), heads(131, 21), heads(131, 19)},
                             [&](Value x, const ops::Capture& capture) { return x * 3 + capture(bias); }));
  const Dim count = Dim::symbol("n");
  const Dim keys = Dim::symbol("keys");
  const Value mask = made.input({2, 1, count, keys});
  ops::AttentionOperands operands{heads(count, 5), ops::transpose(made.input({2, 3, 5, keys}), {0, 1, 3, 2}),
                                  heads(keys, 16)};
  operands.sinks = made.weight({3});
  made.output(
      ops::relu(ops::attention(operands, [&](Value x, const ops::Capture& capture) { return x + capture(mask) * 9; })));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-5, {"queries in lanes"}));
}

INSTANTIATE_TEST_SUITE_P(Targets, AttentionKernels, testing::ValuesIn(testable_targets()), target_test_name);

TEST(Attention, TakesFreeHeadsAndWidthsAndTransposedKeys) {
  for (const int queries : {1, 9}) {
    Case made(3);
    made.sizes = {{"heads", 6}, {"kv_heads", 2}, {"n", queries}, {"depth", 9}, {"keys", 140}, {"width", 21}};
    const auto input = [&](const char* a, const char* b, const char* c) {
      return made.input({1, Dim::symbol(a), Dim::symbol(b), Dim::symbol(c)});
    };
    made.output(
        ops::attention({input("heads", "n", "depth"), ops::transpose(input("kv_heads", "depth", "keys"), {0, 1, 3, 2}),
                        input("kv_heads", "keys", "width")},
                       unmodified));
    EXPECT_TRUE(agrees_with_interpreter(made, {.target = find_target("native"), .exact = queries == 9}));
  }
}

TEST(Attention, PacksHalfKeysWhoseFreeDepthEndsInPartOfAVector) {
  Case made(8);
  made.sizes = {{"depth", 19}};
  const Dim depth = Dim::symbol("depth");
  made.output(ops::attention(
      {made.input({1, 2, 5, depth}), made.input({1, 2, 21, depth}, ElementType::f16), made.input({1, 2, 21, 4})},
      unmodified));
  EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}));
}

TEST(Attention, KeepsEachKindOfUndefinedRow) {
  using enum ops::UndefinedRows;
  for (const ops::UndefinedRows kind : {nan, zero_if_masked, zero}) {
    Case made(4);
    ops::AttentionOperands operands{made.input({1, 1, 8, 4}), made.input({1, 1, 8, 4}), made.input({1, 1, 8, 3})};
    made.inputs.back().tensor.mutable_values<float>()[3 * 7] = NAN;  // Only the last query sees this value.
    const Value bias = made.input({8, 8});
    const std::span<float> biases = made.inputs.back().tensor.mutable_values<float>();
    std::ranges::fill(biases.subspan(8, 8), -INFINITY);
    std::ranges::fill(biases.subspan(16, 8), std::numeric_limits<float>::lowest());
    biases[24] = NAN;
    biases[32] = INFINITY;
    operands.end = integer_input(made, {1, 8}, {0, 2, 3, 4, 5, 6, 7, 8});
    operands.undefined_rows = kind;
    made.output(ops::attention(operands, [&](Value x, const ops::Capture& capture) { return x + capture(bias); }));
    const HostTensor result = run_natively(made, compiler::compile(*made.graph, {{find_target("native")}}));
    EXPECT_LE(verify::compare({"y", result}, interpret(*made.graph, {made.inputs[0].tensor, made.inputs[1].tensor,
                                                                     made.inputs[2].tensor, made.inputs[3].tensor,
                                                                     made.inputs[4].tensor})[0])
                  .error,
              1e-6);
    std::string rows;
    for (int row = 0; row < 8; ++row) {
      const float first = result.values<float>()[3 * row];
      rows += std::isnan(first) ? 'n' : (first == 0 ? '0' : 'x');
    }
    EXPECT_EQ(rows, kind == nan ? "0nxnnxxn" : (kind == zero ? "00x00xxn" : "00xnnxxn"));
  }
}

TEST(Attention, QueriesInLanesKeepEachKindOfUndefinedRowToThemselves) {
  using enum ops::UndefinedRows;
  constexpr std::int64_t kKeys = 140;  // Two blocks.
  Case made(10);
  ops::AttentionOperands operands{made.input({1, 2, 17, 4}), made.input({1, 2, kKeys, 4}),
                                  made.input({1, 2, kKeys, 3})};
  const Value bias = made.input({17, kKeys});
  const std::span<float> biases = made.inputs.back().tensor.mutable_values<float>();
  std::ranges::fill(biases.subspan(kKeys, kKeys), -INFINITY);
  std::ranges::fill(biases.subspan(2 * kKeys, kKeys), std::numeric_limits<float>::lowest());
  biases[3 * kKeys] = NAN;
  biases[4 * kKeys] = INFINITY;
  std::ranges::fill(biases.subspan(5 * kKeys, kKeys - 1), -INFINITY);
  biases[7 * kKeys - 1] = INFINITY;
  for (const ops::UndefinedRows kind : {nan, zero_if_masked, zero}) {
    operands.undefined_rows = kind;
    made.output(ops::attention(operands, [&](Value x, const ops::Capture& capture) { return x + capture(bias); }));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}, 2e-5, {"queries in lanes"}));
}

TEST(Attention, ASequenceDoesNotDependOnTheOthers) {
  Case made(5);
  made.sizes = {{"n", 330}, {"starts", 4}};
  const Dim count = Dim::symbol("n");
  const Value x = ops::transpose(made.input({1, count, 2, 8}), {0, 2, 1, 3});
  ops::AttentionOperands operands{x, x, x};
  operands.sequences = made.input({count}, ElementType::i64);
  operands.key_starts = made.input({Dim::symbol("starts")}, ElementType::i64);
  made.output(ops::transpose(ops::attention(operands, unmodified), {0, 2, 1, 3}));
  const compiler::Artifact artifact = compiler::compile(*made.graph, {{find_target("native")}});
  const HostTensor all_rows = made.inputs[0].tensor;
  constexpr std::size_t kRowBytes = 2L * 8 * 4;
  const auto run = [&](std::int64_t first, const Extents& starts) {
    Extents sequences;
    for (std::size_t i = 1; i < starts.size(); ++i) sequences.resize(starts[i], static_cast<std::int64_t>(i) - 1);
    const std::int64_t rows = starts.back();
    made.inputs[0].tensor = {
        ElementType::f32, {1, rows, 2, 8}, all_rows.buffer().slice(first * kRowBytes, rows * kRowBytes)};
    made.inputs[1].tensor = HostTensor::of(ElementType::i64, {rows}, sequences);
    made.inputs[2].tensor = HostTensor::of(ElementType::i64, {std::ssize(starts)}, starts);
    return run_natively(made, artifact);
  };
  const HostTensor together = run(0, {0, 13, 310, 330});
  const HostTensor alone = run(13, {0, 297});
  EXPECT_TRUE(
      std::ranges::equal(alone.buffer().bytes(), together.buffer().bytes().subspan(13 * kRowBytes, 297 * kRowBytes)));
}

TEST(Attention, ModelsWriteTheirKvCacheAndThenReadIt) {
  for (const ElementType cache : {ElementType::f32, ElementType::f16}) {
    Case made(7);
    const auto heads = [&](std::int64_t count) { return made.input({139, count, 10}); };
    const layers::CachedAttentionOptions options{.scale = 2, .soft_cap = 2, .window = 70, .cache = cache};
    const Value queries = heads(7);
    const Value keys = heads(1);
    made.output(
        layers::cached_attention("cache", queries, keys, heads(1), ops::sequence_rows(*made.graph, 139), options));
    EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}, cache == ElementType::f16 ? 2e-3 : 2e-5,
                                        {fmt::format("paged keys in {}", name_of(cache))}));
  }
}

using CacheOfWords = OnEachTarget;

TEST_P(CacheOfWords, KeepsThreeDigitsAndHidesWhatAQueryDoesNotSee) {
  for (const auto& [depth, width] : {std::pair(64, 64), {10, 72}, {24, 104}}) {
    Case made(11);
    constexpr std::int64_t kRows = 135;
    const Value keys = made.input({kRows, 2, depth});
    const Value values = made.input({kRows, 2, width});
    const std::span<float> elements = made.inputs.back().tensor.mutable_values<float>();
    std::ranges::fill(elements.last(width), NAN);
    std::ranges::fill(elements.subspan(2L * width, width), 0);
    // A cache holds words only in a model that rounds something else too.
    const Value weights = ops::cast(made.weight({4L * depth, 16}), ElementType::bf16);
    const Value queries =
        ops::reshape(ops::matmul(made.input({kRows, 16}), ops::StoredWeights{weights}), {kRows, 4, depth});
    const layers::CachedAttentionOptions cached{.scale = 1, .soft_cap = 30, .window = depth == 64 ? 0 : 70};
    made.output(
        layers::cached_attention("cache", queries, keys, values, ops::sequence_rows(*made.graph, kRows), cached));
    EXPECT_TRUE(agrees_with_interpreter(made, options(), 1e-3, {"paged keys in i16"}));
  }
}

TEST_P(CacheOfWords, QueriesThatAreParallelToTheirKeysDoNotOverflow) {
  Case made(12);
  const Value x = made.input({70, 1, 128});
  const std::span<float> elements = made.inputs.back().tensor.mutable_values<float>();
  std::ranges::fill(elements.first(128), 1);
  std::ranges::fill(elements.subspan(128, 2), -9);
  // In these rows the largest codes lie where a paired product adds them to each other.
  for (const std::size_t row : {2, 3, 20}) {
    for (const std::size_t k : {0, 2}) elements[row * 128 + k] = 30;
  }
  made.output(layers::cached_attention("cache", x, x, x, ops::sequence_rows(*made.graph, 70), {.scale = 0.1}));
  made.output(ops::matmul(made.input({1, 16}), ops::StoredWeights{ops::cast(made.weight({3, 16}), ElementType::f16)}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 1e-3, {"paged keys in i16"}));
}

INSTANTIATE_TEST_SUITE_P(Targets, CacheOfWords, testing::ValuesIn(testable_targets(ElementType::i16)),
                         target_test_name);

TEST(Attention, CachesAreUpdatedInEachMode) {
  Case made(6);
  cache_updates(made);
  EXPECT_TRUE(agrees_with_interpreter(made, {find_target("native")}, 0));
}

}  // namespace planish::test
