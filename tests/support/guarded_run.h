#pragma once

#include <gtest/gtest.h>

#include "compiler/driver/pipeline.h"
#include "support/random_graph.h"

namespace planish::test {

struct GuardedRun {
  int threads = 1;
  bool guard_before = false;
  std::string emulated_cpu;  ///< Forces qemu. Otherwise it is used only for targets that do not run here.
  std::string environment;   ///< For the process, as a shell takes it.
};

/// Runs the artifact in a process of its own, with every buffer against a guard page. Throws with its message if it
/// fails.
std::vector<NamedTensor> run_guarded(const compiler::Artifact& artifact, const Target& target, const Case& test_case,
                                     const GuardedRun& how = {});
std::vector<NamedTensor> run_guarded(const compiler::Artifact& artifact, const Target& target,
                                     const graph::Graph& graph, const std::vector<NamedTensor>& inputs,
                                     const GuardedRun& how = {});

/// Compiles the case, and runs it twice: on one thread with guards after the buffers, and on three with guards before.
/// Both must give the same bytes, within `tolerance` of the interpreter. Each of `algorithms` must have been used.
testing::AssertionResult agrees_with_interpreter(const Case& test_case, const kernels::KernelOptions& options,
                                                 double tolerance = 2e-5,
                                                 const std::vector<std::string>& algorithms = {});

/// One CPU for each architecture, vector width and instruction that multiplies `operands`.
std::vector<std::string> testable_targets(ElementType operands = ElementType::f32);

/// Skips a target that runs neither here nor under qemu.
class OnEachTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  static kernels::KernelOptions options() { return {find_target(GetParam())}; }
};

std::string target_test_name(const testing::TestParamInfo<std::string>& info);

}  // namespace planish::test
