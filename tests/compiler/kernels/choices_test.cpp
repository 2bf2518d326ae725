// Whatever the tuner or a library's newest CPU chooses, the answers stay.
#include <filesystem>

#include "ir/graph/arithmetic.h"

#include "support/guarded_run.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

Case with_every_kind_of_panel() {
  Case made(1);
  made.sizes["n"] = 57;
  const graph::Value x = made.input({1, 13, 11, 40});
  made.output(ops::relu(made.conv(x, 117, graph::Window::square(2, 3, 1, 1))));
  made.output(made.conv(x, 70, graph::Window::square(2, 1), 2));
  made.output(ops::matmul(made.input({Dim::symbol("n"), 1024}), made.weight({1024, 90}, 0.05)));
  return made;
}

}  // namespace

TEST(Choices, EveryValueOfEveryKnobIsRight) {
  const Case made = with_every_kind_of_panel();
  kernels::KernelOptions options{find_target("native")};
  options.target.l2_bytes = 256 << 10;
  std::set<std::string> names;
  std::set<std::pair<std::string, int>> settings;
  for (const kernels::Step& step : kernels::lower(*made.graph, options).steps) {
    for (const kernels::KnobChoice& knob : step.knobs) {
      names.insert(knob.name);
      for (const int value : knob.values) settings.emplace(knob.name, value);
    }
  }
  EXPECT_GE(names.size(), 5U);
  settings.emplace("tile", -7);  // As a damaged record might have it.
  for (const auto& [name, value] : settings) {
    options.tuning[kernels::kEveryLayer] = {{name, value}};
    EXPECT_TRUE(agrees_with_interpreter(made, options)) << name << '=' << value;
  }
}

TEST(Choices, EachCpuOfALibraryRunsItsOwnCodeOnTheSameWeights) {
  const Case made = with_every_kind_of_panel();
  const auto size_for = [&](const char* targets) {
    return std::filesystem::file_size(
        compiler::compile(*made.graph, {.code = {find_target(targets)}, .separate_parameters = true}).parameters);
  };
  EXPECT_EQ(size_for("x86-64-v2,x86-64-v3"), size_for("x86-64-v3"));

  const std::map<std::string, std::vector<std::string>> emulated{
      {"x86-64-v4,x86-64-v2,x86-64-v3", {"", "Haswell", "Nehalem"}}, {"aarch64,aarch64-dotprod", {"", "cortex-a53"}}};
  for (const auto& [names, cpus] : emulated) {
    const Target target = find_target(names);
    const compiler::Artifact artifact = compiler::compile(*made.graph, {{target}});
    for (const std::string& cpu : cpus) {
      const std::vector<NamedTensor> outputs = run_guarded(artifact, target, made, {.emulated_cpu = cpu});
      for (const verify::OutputComparison& output : verify::compare_with_reference(*made.graph, made.inputs, outputs))
        EXPECT_LT(output.error, 2e-5) << names << " on " << cpu;
    }
  }
}

}  // namespace planish::test
