#include "base/dim.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/seeds.h"

namespace planish {
namespace {

std::pair<Condition, bool> random_condition(Random& random, const SizeValues& values, int depth);

/// An expression, and its value by plain arithmetic.
std::pair<Dim, std::int64_t> random_expression(Random& random, const SizeValues& values, int depth) {
  if (depth == 0) {
    const std::int64_t number = random.below(13) - 4;
    switch (random.below(4)) {
      case 0: return {Dim::symbol("a"), values.at("a")};
      case 1: return {Dim::symbol("b", {0, 7}), values.at("b")};
      case 2: return {Dim::symbol("c", {-3, 3}), values.at("c")};
      default: return {number, number};
    }
  }
  const auto [x, left] = random_expression(random, values, depth - 1);
  const auto [y, right] = random_expression(random, values, static_cast<int>(random.below(depth)));
  const std::int64_t operation = random.below(9);
  if (operation < 2 && right > 0) {
    const auto quotient = static_cast<std::int64_t>(std::floor(static_cast<double>(left) / static_cast<double>(right)));
    return operation == 0 ? std::pair(x / y, quotient) : std::pair(x % y, left - quotient * right);
  }
  switch (operation) {
    case 2: return {x * y, left * right};
    case 3: return {min(x, y), std::min(left, right)};
    case 4: return {max(x, y), std::max(left, right)};
    case 5: return {x - y, left - right};
    case 6: {
      const auto [condition, holds] = random_condition(random, values, depth - 1);
      return {select(condition, x, y), holds ? left : right};
    }
    case 7: {
      const auto [condition, holds] = random_condition(random, values, depth - 1);
      return {x + condition.as_number(), left + (holds ? 1 : 0)};
    }
    default: return {x + y, left + right};
  }
}

std::pair<Condition, bool> random_condition(Random& random, const SizeValues& values, int depth) {
  const std::int64_t operation = random.below(depth == 0 ? 3 : 6);
  if (operation < 3) {
    const auto [x, left] = random_expression(random, values, depth / 2);
    const auto [y, right] = random_expression(random, values, depth / 2);
    if (operation == 0) return {Condition::less(x, y), left < right};
    return operation == 1 ? std::pair(Condition::at_most(x, y), left <= right)
                          : std::pair(Condition::equal(x, y), left == right);
  }
  const auto [a, first] = random_condition(random, values, depth - 1);
  if (operation == 3) return {!a, !first};
  const auto [b, second] = random_condition(random, values, depth - 1);
  return operation == 4 ? std::pair(a && b, first && second) : std::pair(a || b, first || second);
}

}  // namespace

TEST(Dim, SimplifyingNeverChangesAValueOrExcludesItFromTheBounds) {
  for (const std::uint64_t seed : test::seeds(10000)) {
    Random random(seed);
    const SizeValues values{{"a", random.below(40)}, {"b", random.below(8)}, {"c", random.below(7) - 3}};
    const auto [dim, expected] = random_expression(random, values, 4);
    ASSERT_EQ(dim.evaluate(values), expected) << "seed " << seed << ": " << dim.str();
    ASSERT_EQ(dim.substitute("b", values.at("b")).evaluate(values), expected) << "seed " << seed << ": " << dim.str();
    ASSERT_LE(dim.bounds().low, expected) << "seed " << seed << ": " << dim.str();
    ASSERT_GE(dim.bounds().high, expected) << "seed " << seed << ": " << dim.str();
  }
}

TEST(Dim, FlatteningUndoesUnflattening) {
  const Shape shape{Dim::symbol("n"), (Dim::symbol("h") + 1) / 2, 7, Dim::symbol("w") + 2};
  const Dim position = Dim::symbol("i");
  EXPECT_EQ(dot(unflatten(position, shape), dense_strides(shape)).str(), "i");
}

TEST(Dim, HasOneFormForEqualSizes) {
  const Dim n = Dim::symbol("n");
  const Dim h = Dim::symbol("h");
  EXPECT_EQ((n * (h + 2) * 512 / (n * (h + 2))).str(), "512");
  EXPECT_EQ((((h + 1) / 2 + 1) / 2).str(), "(h + 3)/4");
  EXPECT_EQ(((n * 16 + Dim::symbol("lane", {0, 15})) / 16).str(), "n");
}

TEST(Dim, ASelectKeepsItsConditionUntilTheSymbolsDecideIt) {
  const Dim threads = Dim::symbol("threads", {1, 64});
  const Dim bands = Dim::symbol("bands");
  const Dim chosen = select(Condition::less(1, threads) && Condition::at_most(threads, bands), 7, 3);
  EXPECT_EQ(chosen.str(), "select((2 <= threads and threads <= bands), 7, 3)");
  EXPECT_EQ(std::pair(chosen.bounds().low, chosen.bounds().high), std::pair(3L, 7L));
  EXPECT_EQ(chosen.substitute("threads", 4).str(), "select(4 <= bands, 7, 3)");
  EXPECT_EQ(chosen.substitute("threads", 1), 3);
  EXPECT_FALSE(chosen.stride_along("bands"));
  EXPECT_EQ(select(Condition::at_most(threads, 64), bands, 0), bands);
}

// The hashes in stored recipes cover this text.
TEST(Dim, AConditionAsANumberKeepsItsSpelling) {
  EXPECT_EQ(Condition::less(Dim::symbol("n") - 1, 0).as_number(), min(max(1 - Dim::symbol("n"), 0), 1));
}

TEST(Dim, KnowsItsStrideOnlyWhereItIsLinear) {
  const Dim i = Dim::symbol("i");
  EXPECT_EQ((i * Dim::symbol("w") * 3 + 5).stride_along("i"), Dim::symbol("w") * 3);
  EXPECT_FALSE((i / 2).stride_along("i"));
  EXPECT_FALSE((i * i).stride_along("i"));
}

}  // namespace planish
