#include "support/guarded_run.h"
#include "support/seeds.h"

namespace planish::test {

using RandomNetworks = OnEachTarget;

TEST_P(RandomNetworks, AgreeWithTheInterpreter) {
  for (const std::uint64_t seed : seeds(60)) {
    kernels::KernelOptions chosen = options();
    chosen.small = seed % 5 == 0;
    EXPECT_TRUE(agrees_with_interpreter(random_network(seed), chosen)) << "replay with PLANISH_SEED=" << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomNetworks, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
