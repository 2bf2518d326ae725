// The kernels that sort, select and resample, on each CPU and with every buffer against a guard page.
#include "ir/graph/arithmetic.h"
#include "ir/graph/ranking.h"
#include "ir/graph/resample.h"
#include "support/guarded_run.h"

namespace planish::test {

using graph::Value;

namespace {

/// Taps at random places along an axis of `x`, which the kernel must clamp.
ops::ResampledAxis random_taps(Case& made, Value x, int axis, const Dim& taps, const Dim& outputs, bool has_weights) {
  const Value places = made.input({taps, outputs}) * ops::size_as(*made.graph, x.dim(axis) + 2, ElementType::f32);
  return {axis, ops::cast(ops::abs(places), ElementType::i64), has_weights ? made.input({taps, outputs}) : Value()};
}

}  // namespace

using Sampling = OnEachTarget;

TEST_P(Sampling, RankingAndSuppressionKeepTiesInOrder) {
  Case made(1);
  made.sizes = {{"n", 1237}};
  const Value x = ops::floor(made.input({11, Dim::symbol("n")}) * 300);
  made.inputs[0].tensor.mutable_values<float>()[5] = NAN;
  made.output(ops::top_k(x, 1, 130, true));
  made.output(ops::top_k(x, 0, 3, false));
  made.output(ops::argsort(made.input({3, 17}, ElementType::i64)));
  made.output(ops::top_k(made.input({3, 33}, ElementType::u8), 1, 1, true));
  const Value scores = ops::floor(made.input({1, 3, 301}) * 20);
  const ops::Suppression boxes{made.input({1, 301, 4}), scores, ops::scalar_like(scores, 0.1),
                               ops::scalar_like(scores, -15), false};
  made.output(ops::suppress(boxes, 17));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0, {"selection and sort", "insertion", "greedy"}));
}

TEST_P(Sampling, ACopyTakesWindowsOnlyWhereEachVectorFitsOne) {
  Case made(3);
  made.sizes["w"] = 37;
  const Value planes = made.input({3, 21, Dim::symbol("w")});
  const auto stretched = [&](Value x, std::int64_t outputs, std::int64_t divisor) {
    const Value positions = ops::reshape(ops::iota(*made.graph, outputs) / divisor, {1, outputs});
    return ops::relu(ops::resample(x, {random_taps(made, x, 1, 1, 40, false), {2, positions}}));
  };
  made.output(stretched(planes, 111, 3));
  made.output(stretched(made.input({3, 21, 15}), 30, 2));
  made.output(ops::resample(planes, {random_taps(made, planes, 2, 1, 50, false)}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0, {"transposed rows"}));
}

TEST_P(Sampling, ResamplingCoversRaggedRowsAndEachLayout) {
  Case made(2);
  made.sizes = {{"w", 33}, {"taps", 5}};
  const Value planes = made.input({3, 7, Dim::symbol("w")});
  made.output(ops::relu(ops::resample(planes, {random_taps(made, planes, 1, 2, 9, true),
                                               random_taps(made, planes, 2, Dim::symbol("taps"), 19, true)})));
  const Value picture = made.input({5, 7, 3}, ElementType::u8);
  made.output(ops::resample(
      picture, {random_taps(made, picture, 0, 1, 17, false), random_taps(made, picture, 1, 1, 11, false)}));
  const Value features = made.input({2, 4, 5, 19});
  made.output(ops::resample(features, {random_taps(made, features, 1, 4, 7, true),
                                       random_taps(made, features, 2, Dim::symbol("taps"), 3, true)}) +
              made.input({19}));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 2e-5, {"transposed rows", "rows, then pixels"}));
}

INSTANTIATE_TEST_SUITE_P(, Sampling, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
