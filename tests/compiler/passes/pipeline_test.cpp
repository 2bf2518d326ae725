// The passes together. Each has a file of its own beside this one.
#include <gtest/gtest.h>

#include <filesystem>

#include "base/text.h"
#include "compiler/driver/pipeline.h"
#include "compiler/driver/preparation.h"
#include "compiler/passes/fusion.h"
#include "ir/graph/interpreter.h"
#include "ir/layers/norms.h"
#include "support/random_graph.h"
#include "support/seeds.h"
#include "verify/compare.h"

namespace planish::test {

using namespace graph;

namespace {

/// What runs after all passes: a kernel's operators are joined by '+'.
std::string kernels_of(const Case& network) {
  const GraphPtr graph = compiler::optimize(*network.graph);
  return join(passes::fuse(*graph), " ", [](const passes::Group& group) {
    return join(group.nodes, "+", [](const Node* node) { return node->op->name; });
  });
}

/// The outputs with no rounding between nodes, so that a pass that only moves roundings changes nothing.
std::vector<HostTensor> in_real_numbers(const Graph& graph, const HostTensor& input) {
  SizeValues sizes = bind_sizes(graph, {input});
  std::map<Value, HostTensor> known{{graph.inputs()[0].value, input}};
  for (const Node* node : live_nodes(graph)) {
    std::vector<HostTensor> operands;
    operands.reserve(node->inputs.size());
    for (const Value operand : node->inputs) operands.push_back(known.at(operand));
    if (node->op != &ops::kInput) known[node->output()] = node->op->reference({*node, operands, sizes})[0];
  }
  std::vector<HostTensor> outputs;
  for (const NamedValue& output : graph.outputs()) outputs.push_back(known.at(output.value));
  return outputs;
}

Value conv_first(Case& network, Value x, std::int64_t filters) {
  return ops::channels_first(network.conv(ops::channels_last(x), filters, Window::square(2, 3, 1, 1)));
}

Value norm_first(Case& network, Value x) {
  const Value statistic = ops::abs(network.weight({x.dim(1).constant(), 1, 1}));
  return layers::batch_norm(x, statistic, statistic, statistic, statistic, 1e-5);
}

}  // namespace

TEST(Passes, NeverChangeTheResult) {
  for (const std::uint64_t seed : seeds(150)) {
    const Case network = random_network(seed);
    const std::vector<HostTensor> before = in_real_numbers(*network.graph, network.inputs[0].tensor);
    const std::vector<HostTensor> after =
        in_real_numbers(*compiler::optimize(*network.graph), network.inputs[0].tensor);
    for (std::size_t i = 0; i < before.size(); ++i) {
      ASSERT_LT(verify::compare({"", after[i]}, before[i]).error, 1e-12) << "PLANISH_SEED=" << seed << '\n'
                                                                         << print(*network.graph);
    }
  }
}

TEST(Passes, MakeAResidualBlockTwoKernels) {
  Case network(0);
  const Value x = network.input({1, 16, 8, 8});
  const Value inner = ops::relu(norm_first(network, conv_first(network, x, 16)));
  network.output(ops::relu(ops::add(norm_first(network, conv_first(network, inner, 16)), x)));
  EXPECT_EQ(kernels_of(network), "conv+add+maximum conv+add+add+maximum");
}

TEST(Passes, EachHasAFileOfTests) {
  std::map<std::string, int> tests_in;
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j)
      ++tests_in[std::filesystem::path(suite.GetTestInfo(j)->file()).filename()];
  }
  std::vector<std::string> names{"fusion", "row_fusion"};
  for (const compiler::PipelinePass& pass : compiler::all_passes()) names.emplace_back(pass.name);
  for (const std::string& name : names) {
    EXPECT_GE(tests_in[name + "_test.cpp"], 2)
        << "tests/compiler/passes/" << name << "_test.cpp needs a graph that is rewritten, and one that must not be";
  }
}

}  // namespace planish::test
