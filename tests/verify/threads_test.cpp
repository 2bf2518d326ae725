#include "verify/threads.h"

#include <gtest/gtest.h>

#include "ir/graph/arithmetic.h"
#include "support/random_graph.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

using namespace graph;

/// Copies `x`, but gets one element wrong if the session has several threads.
Value spoilt_by_threads(Value x) {
  RoutineBuilder builder(x.graph(), "spoilt", x.type());
  const loop::PrimExpr from = builder.input(x);
  builder.for_each("element", product(x.shape()),
                   [&](const Dim& i) { builder.store(builder.result(), i, loop::load(from, i)); });
  builder.branch(loop::less(Dim(1), Dim::symbol(kernels::kThreads)),
                 [&] { builder.store(builder.result(), Dim(3), loop::real(9)); });
  return builder.add_node();
}

std::optional<verify::LayerVerdict> blamed_for_threads(const Case& made, const compiler::Options& options) {
  const run::Library shipped(compiler::compile(*made.graph, options).library);
  return verify::judge_threads(shipped, *made.graph, options, made.inputs, verify::thread_counts(0));
}

TEST(Threads, AResultThatDependsOnThemIsTracedToItsLayer) {
  Case made(1);
  made.graph->label = "first";
  const Value first = made.input({40}) * 2;
  made.graph->label = "second";
  const Value second = spoilt_by_threads(first);
  made.graph->label = "third";
  made.output(second + 1);
  const std::optional<verify::LayerVerdict> layer = blamed_for_threads(made, {});
  ASSERT_TRUE(layer.has_value());
  EXPECT_EQ(layer.value_or(verify::LayerVerdict()).name, "second");
  EXPECT_EQ(layer.value_or(verify::LayerVerdict()).element, 3);
}

TEST(Threads, BandsAreTracedUnderTheScheduleThatShips) {
  Case made(2);
  const Value wide = made.conv(made.input({1, 64, 64, 8}), 96, Window::square(2, 1));
  made.output(made.conv(ops::relu(wide), 96, Window::square(2, 3, 2, 1), 96) * 3);
  compiler::Options options;
  options.code.target.l2_bytes = 512 << 10;
  const kernels::Program program =
      kernels::lower(*compiler::optimize(*made.graph, options), options.code, kernels::Tracing::bands);
  EXPECT_EQ(program.traces.size(), 1U);
  EXPECT_TRUE(std::ranges::any_of(program.commands, [](const kernels::Command& command) {
    const auto* choice = std::get_if<kernels::command::Branch>(&command.action);
    return choice && std::holds_alternative<kernels::command::ThreadChains>(choice->then.at(0).action);
  }));
  EXPECT_FALSE(blamed_for_threads(made, options).has_value());
}

}  // namespace
}  // namespace planish::test
