#include "support/pass_check.h"

#include "base/convert.h"
#include "base/error.h"
#include "base/text.h"
#include "compiler/driver/preparation.h"
#include "ir/graph/interpreter.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

std::string dedented(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  const auto indent_of = [](const std::string& line) { return line.find_first_not_of(' '); };
  std::erase_if(lines, [&](const std::string& line) { return indent_of(line) == std::string::npos; });
  std::size_t indent = std::string::npos;
  for (const std::string& line : lines) indent = std::min(indent, indent_of(line));
  return join(lines, "", [&](const std::string& line) { return line.substr(indent) + '\n'; });
}

/// Throws if `value` needs a result that is neither stored, nor a view, nor computed in `group`.
HostTensor computed_in(const passes::Group& group, graph::Value value, const std::map<graph::Value, HostTensor>& stored,
                       SizeValues& sizes) {
  const graph::Node& node = value.node();
  if (node.stage != graph::ValueStage::run) return precompute(value);
  if (node.op->kind != graph::OpKind::view && std::ranges::count(group.nodes, &node) == 0) return stored.at(value);
  std::vector<HostTensor> operands;
  operands.reserve(node.inputs.size());
  for (const graph::Value input : node.inputs) operands.push_back(computed_in(group, input, stored, sizes));
  return convert(node.op->reference({node, operands, sizes})[0], value.dtype());
}

}  // namespace

GraphPass pass_named(std::string_view name, const compiler::Options& options) {
  for (const compiler::PipelinePass& pass : compiler::all_passes()) {
    if (pass.name == name) return [=](const graph::Graph& graph) { return pass.run(graph, options); };
  }
  throw InternalError("the pipeline has no pass named {}", name);
}

testing::AssertionResult same_text(const std::string& actual, const std::string& expected) {
  if (dedented(actual) == dedented(expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\nexpected:\n" << dedented(expected) << "actual:\n" << dedented(actual);
}

testing::AssertionResult rewrites(const GraphPass& pass, const Case& network, const std::string& before,
                                  const std::string& after, double tolerance) {
  const graph::GraphPtr result = pass(*network.graph);
  graph::verify(*result);
  std::string faults;
  if (const auto same = same_text(print(*network.graph), before); !same)
    faults += fmt::format("\nThe IR before the pass differs.{}", same.message());
  if (const auto same = same_text(print(*result), after); !same)
    faults += fmt::format("\nThe IR after the pass differs.{}", same.message());
  const std::vector<HostTensor> inputs = verify::in_order(*network.graph, network.inputs);
  const std::vector<HostTensor> expected = interpret(*network.graph, inputs);
  const std::vector<HostTensor> actual = interpret(*result, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (const double error = verify::compare({"", actual.at(i)}, expected[i]).error; error > tolerance)
      faults += fmt::format("\nThe pass changes output {} by {:g} of its largest element.", i, error);
  }
  return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << faults;
}

testing::AssertionResult groups_as(const std::vector<passes::Group>& groups, const Case& network,
                                   const std::string& text, const std::string& kernels) {
  const graph::Graph& graph = *network.graph;
  const auto operators = [](const passes::Group& group) {
    return join(group.nodes, " + ", [](const graph::Node* node) { return ops::operation_name(*node); });
  };
  const std::string faults = std::string(same_text(print(graph), text).message()) +
                             same_text(join(groups, "\n", operators), kernels).message();
  if (!faults.empty()) return testing::AssertionFailure() << faults;

  const std::vector<HostTensor> inputs = verify::in_order(graph, network.inputs);
  SizeValues sizes = bind_sizes(graph, inputs);
  std::map<graph::Value, HostTensor> stored;
  for (std::size_t i = 0; i < inputs.size(); ++i) stored[graph.inputs()[i].value] = inputs[i];
  for (const passes::Group& group : groups)
    stored[group.root().output()] = computed_in(group, group.root().output(), stored, sizes);
  const std::vector<HostTensor> expected = interpret(graph, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (verify::compare({"", computed_in({}, graph.outputs()[i].value, stored, sizes)}, expected[i]).error > 0)
      return testing::AssertionFailure() << "the groups change output " << i;
  }
  return testing::AssertionSuccess();
}

}  // namespace planish::test
