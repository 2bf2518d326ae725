#include "verify/conformance.h"

#include "support/guarded_run.h"

namespace planish::test {

using Conformance = OnEachTarget;

TEST_P(Conformance, EveryKernelMeetsTosasBounds) {
  std::set<std::string> forms;
  const auto run = [](const compiler::Artifact& artifact, const graph::Graph& graph,
                      const std::vector<NamedTensor>& inputs) {
    return run_guarded(artifact, options().target, graph, inputs);
  };
  verify::check_conformance(
      {options()},
      [&](const verify::Conformance& row) {
        forms.insert(row.form);
        EXPECT_EQ(row.objections, std::vector<std::string>()) << row.name << ' ' << row.type << ' ' << row.form;
      },
      run);
  EXPECT_TRUE(forms.contains("Winograd F(4x4)") && forms.contains("Winograd F(2x2)"));
}

INSTANTIATE_TEST_SUITE_P(Targets, Conformance, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
