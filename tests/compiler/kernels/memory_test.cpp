#include <gtest/gtest.h>

#include "compiler/kernels/memory_plan.h"
#include "support/random_graph.h"

namespace planish::test {

using graph::Value;
using graph::Window;

TEST(Memory, AChainNeedsTwoBuffersAndIdenticalLayersOneKernel) {
  Case made(0);
  Value x = made.input({1, 8, 8, 16});
  for (int layer = 0; layer < 10; ++layer) x = ops::relu(made.conv(x, 16, Window::square(2, 1)));
  made.output(x);
  const kernels::Program program = kernels::lower(*made.graph, {find_target("x86-64-v3")});
  EXPECT_EQ(program.steps.size(), 10U);
  EXPECT_EQ(program.kernels.size(), 1U);
  EXPECT_EQ(kernels::plan_memory(program, {}).typical_bytes, 2 * 8 * 8 * 16 * 4);
}

TEST(Memory, ConcatAndSliceCopyNothing) {
  Case made(0);
  const Value x = made.input({1, 8, 8, 32});
  const auto branch = [&](int start) { return made.conv(ops::slice(x, 3, start, 16), 17, Window::square(2, 1)); };
  made.output(ops::concat({branch(0), branch(16)}, 3));
  EXPECT_EQ(kernels::lower(*made.graph, {find_target("x86-64-v3")}).steps.size(), 2U);
}

}  // namespace planish::test
