#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(NestConcats, ReusesTheConcatOfAPrefix) {
  Case network(0);
  const std::vector parts{network.input({2}), network.input({3}), network.input({4})};
  network.output(ops::concat({parts[0], parts[1]}, 0));
  network.output(ops::concat(parts, 0));
  EXPECT_TRUE(rewrites(pass_named("nest_concats"), network, R"(
    %in0: f32[2] = input
    %in1: f32[3] = input
    %in2: f32[4] = input
    %0: f32[5] = concat(%in0, %in1, axis=0)
    %1: f32[9] = concat(%in0, %in1, %in2, axis=0)
    output out0 = %0
    output out1 = %1
  )",
                       R"(
    %in0: f32[2] = input
    %in1: f32[3] = input
    %in2: f32[4] = input
    %0: f32[5] = concat(%in0, %in1, axis=0)
    %1: f32[9] = concat(%0, %in2, axis=0)
    output out0 = %0
    output out1 = %1
  )"));
}

TEST(NestConcats, LeavesAConcatAlongAnotherAxis) {
  Case network(0);
  const std::vector parts{network.input({2, 2}), network.input({2, 2}), network.input({2, 2})};
  network.output(ops::concat({parts[0], parts[1]}, 1));
  network.output(ops::concat(parts, 0));
  EXPECT_TRUE(keeps(pass_named("nest_concats"), network, R"(
    %in0: f32[2,2] = input
    %in1: f32[2,2] = input
    %in2: f32[2,2] = input
    %0: f32[2,4] = concat(%in0, %in1, axis=1)
    %1: f32[6,2] = concat(%in0, %in1, %in2, axis=0)
    output out0 = %0
    output out1 = %1
  )"));
}

}  // namespace planish::test
