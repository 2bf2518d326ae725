#include "ir/graph/short_sizes.h"

#include <gtest/gtest.h>

#include "ir/graph/work_limit.h"
#include "support/seeds.h"

namespace planish::graph {
namespace {

Dim random_clamps(Random& random, const Shape& leaves, int depth) {
  if (depth == 0) return leaves[random.below(std::ssize(leaves))] * (random.below(4) - 1) + random.below(15) - 7;
  const Dim a = random_clamps(random, leaves, depth - 1);
  const Dim b = random_clamps(random, leaves, static_cast<int>(random.below(depth)));
  switch (random.below(7)) {
    case 0: return min(a, b);
    case 1: return max(a, b);
    case 2: return min(a, b) + max(a - b, 0);
    case 3: return a - b;
    case 4: return a % 3 + b;
    case 5: return min(a / 2 * 2, a + b % 4);
    default: return a + b;
  }
}

}  // namespace

TEST(ShortSizes, ShorteningNeverChangesAValue) {
  const Dim n = Dim::symbol("n");
  const std::vector<Shape> families{{n}, {(n + 1) / 2}, {n, Dim::symbol("m")}, {Dim::symbol("m", {0, 9}) - 4}};
  int shorter = 0;
  for (const std::uint64_t seed : test::seeds(400)) {
    Random random(seed);
    const Dim size = random_clamps(random, families[seed % families.size()], 4);
    const Dim result = shortened(size);
    shorter += formula_length(result, 1000) < formula_length(size, 1000) ? 1 : 0;
    for (std::int64_t value = 0; value < 40; ++value) {
      const SizeValues values{{"n", value < 38 ? value : value * value * value}, {"m", random.below(10)}};
      ASSERT_EQ(result.evaluate(values), size.evaluate(values)) << "seed " << seed << ": " << size.str();
    }
  }
  EXPECT_GT(shorter, 0);
}

TEST(ShortSizes, TheTwoSidesOfACutAddUpToTheAxis) {
  const Dim n = Dim::symbol("n");
  const Dim shift = Dim::symbol("shift");
  for (const Dim& cut : {Dim(3), shift}) {
    EXPECT_EQ(shortened(min(n, cut) + max(n - min(n, cut), 0)), n);
    EXPECT_EQ(shortened(min(n, cut) + min(max(n - cut, 0), n)), n);
  }
}

}  // namespace planish::graph
