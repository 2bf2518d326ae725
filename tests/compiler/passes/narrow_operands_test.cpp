#include "base/text.h"
#include "compiler/driver/pipeline.h"
#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

namespace {

/// A line for each kernel that OpenCL gets: its operators, and the type that it stores.
std::string stored_by_kernels(const Case& network, bool exact = false) {
  const GraphPtr graph = compiler::optimize(*network.graph, {{.target = find_target("opencl"), .exact = exact}});
  return join(passes::fuse(*graph), "\n", [](const passes::Group& group) {
    return fmt::format("{}: {}", join(group.nodes, " + ", [](const Node* node) { return node->op->name; }),
                       name_of(group.root().types[0].dtype));
  });
}

}  // namespace

TEST(NarrowOperands, TakesTheHalvesThatAProductOfF32Widens) {
  Case network(0);
  const Value x = ops::cast(network.input({2, 4}, ElementType::f16), ElementType::f32);
  network.output(ops::matmul(x, ops::transpose(x, {1, 0})));
  EXPECT_TRUE(rewrites(pass_named("narrow_operands"), network, R"(
    %in0: f16[2,4] = input
    %0: f32[2,4] = cast(%in0)
    %1: f32[4,2] = transpose(%0, order=[1,0])
    %2: f32[2,2] = matmul(%0, %1)
    output out0 = %2
  )",
                       R"(
    %in0: f16[2,4] = input
    %0: f16[4,2] = transpose(%in0, order=[1,0])
    %1: f32[2,2] = matmul(%in0, %0, sums=f32)
    output out0 = %1
  )"));
}

TEST(NarrowOperands, LeavesAProductOfF32AndHalves) {
  Case network(0);
  const Value x = network.input({2, 2});
  network.output(ops::matmul(x, ops::cast(network.input({2, 2}, ElementType::f16), ElementType::f32)));
  EXPECT_TRUE(keeps(pass_named("narrow_operands"), network, R"(
    %in0: f32[2,2] = input
    %in1: f16[2,2] = input
    %0: f32[2,2] = cast(%in1)
    %1: f32[2,2] = matmul(%in0, %0)
    output out0 = %1
  )"));
}

TEST(NarrowOperands, StoresAResidualOnceAndRoundsNothingInExactCode) {
  Case network(0);
  const Value x = network.input({8, 8}, ElementType::f16);
  const Value first = ops::matmul(x, x) + x;
  network.output(ops::matmul(first, x) + first + x);
  EXPECT_TRUE(same_text(stored_by_kernels(network), R"(
    matmul + cast + add + cast: f16
    matmul + cast + add + cast + add + cast: f16
  )"));
  EXPECT_TRUE(same_text(stored_by_kernels(network, true), R"(
    cast: f32
    matmul + cast + add: f32
    matmul + add + cast + add + cast: f16
  )"));
}

}  // namespace planish::test
