#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(MatchFolding, RoundsALogarithmOfSizesCorrectlyBeforeItsFloor) {
  Case network(0);
  network.sizes["n"] = 9;
  const Value x = network.input({Dim::symbol("n")});
  const Value positions = ops::cast(ops::iota(*network.graph, x.dim(0)), ElementType::f32);
  network.output(ops::math("floor", {ops::log(positions + 1)}));
  EXPECT_TRUE(rewrites(pass_named("match_folding"), network, R"(
    %in0: f32[n] = input
    %0: i64[n] = iota
    %1: f32[n] = cast(%0)
    %2: f32[n] = add(%1, 1)
    %3: f32[n] = log(%2)
    %4: f32[n] = floor(%3)
    output out0 = %4
  )",
                       R"(
    %in0: f32[n] = input
    %0: i64[n] = iota
    %1: f32[n] = cast(%0)
    %2: f32[n] = add(%1, 1)
    %3: f64[n] = cast(%2)
    %4: f64[n] = log(%3)
    %5: f32[n] = cast(%4)
    %6: f32[n] = floor(%5)
    output out0 = %6
  )"));
}

TEST(MatchFolding, LeavesALogarithmOfData) {
  Case network(0);
  network.output(ops::math("floor", {ops::log(network.input({9}) + 2)}));
  EXPECT_TRUE(keeps(pass_named("match_folding"), network, R"(
    %in0: f32[9] = input
    %0: f32[9] = add(%in0, 2)
    %1: f32[9] = log(%0)
    %2: f32[9] = floor(%1)
    output out0 = %2
  )"));
}

}  // namespace planish::test
