#include "ir/graph/language.h"

#include "ir/graph/arithmetic.h"
#include "support/guarded_run.h"

namespace planish::test {

namespace {

constexpr double kLanguageTolerance = 2e-5;

}  // namespace

using Language = OnEachTarget;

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

INSTANTIATE_TEST_SUITE_P(Targets, Language, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
