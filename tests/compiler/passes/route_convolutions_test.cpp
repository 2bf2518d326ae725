#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

TEST(RouteConvolutions, GivesTheLibraryItsLayoutAndEvenPadding) {
  Case network(0);
  const Value x = network.input({2, 5, 6, 3});
  network.output(ops::conv(x, network.weight({3, 2, 3, 4}), {{3, 2}, {2, 1}, {1, 1}, {2, 0}, {1, 1}}));
  const GraphPass pass = pass_named("route_convolutions", {.code = {find_target("opencl")}});
  EXPECT_TRUE(rewrites(pass, network, R"(
BEFORE
  )",
                       R"(
AFTER
  )"));
}

TEST(RouteConvolutions, LeavesGroupsAndDilations) {
  Case network(0);
  const Value x = network.input({1, 5, 5, 4});
  network.output(ops::conv(x, network.weight({1, 1, 2, 4}), Window::square(2, 1), 2));
  network.output(ops::conv(x, network.weight({2, 2, 4, 4}), {{2, 2}, {1, 1}, {2, 1}, {0, 0}, {0, 0}}));
  EXPECT_TRUE(keeps(pass_named("route_convolutions", {.code = {find_target("opencl")}}), network, R"(
KEPT
  )"));
}

}  // namespace planish::test
