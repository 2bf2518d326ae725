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
  for (const char* form : {"Winograd F(4x4)", "Winograd F(4x4) from 1D", "Winograd F(4x4) from taps", "Winograd F(2x2)",
                           "Winograd F(2x2), stride 2", "Winograd F(2x2), 5x5", "Winograd F(3x3), 7x7"})
    EXPECT_TRUE(forms.contains(form)) << form;
}

INSTANTIATE_TEST_SUITE_P(Targets, Conformance, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
