#include "support/pass_check.h"

#include "base/text.h"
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

}  // namespace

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
  const std::vector<Tensor> inputs = verify::in_order(*network.graph, network.inputs);
  const std::vector<Tensor> expected = interpret(*network.graph, inputs);
  const std::vector<Tensor> actual = interpret(*result, inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (const double error = verify::compare({"", actual.at(i)}, expected[i]).error; error > tolerance)
      faults += fmt::format("\nThe pass changes output {} by {:g} of its largest element.", i, error);
  }
  return faults.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << faults;
}

}  // namespace planish::test
