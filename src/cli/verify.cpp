#include "base/text.h"
#include "cli/runner.h"
#include "verify/compare.h"

namespace planish::cli {
namespace {

struct Arguments : RunArguments {
  double tolerance = 1e-4;
};

int check(const Arguments& arguments) {
  const frontend::Model model = arguments.load();
  Runner runner(arguments, Runner::Missing::is_generated, &model);
  runner.session().run();
  nlohmann::ordered_json outputs = nlohmann::ordered_json::array();
  bool all_pass = true;
  for (const verify::Comparison& output :
       verify::compare_with_reference(*model.graph, runner.inputs(), runner.session().outputs())) {
    const bool passes = output.error <= arguments.tolerance;
    all_pass &= passes;
    outputs.push_back({{"name", output.name},
                       {"passed", passes},
                       {"error", output.error},
                       {"largest_magnitude", output.largest_magnitude}});
    if (arguments.json) continue;
    fmt::print("{}: error {:.1e} of the largest value, {:.4g}\n", printable(output.name), output.error,
               output.largest_magnitude);
    if (!passes)
      fmt::print("  element {} is {}, and should be {}\n", output.worst_element, output.actual, output.expected);
  }
  if (arguments.json) {
    print_json({{"passed", all_pass}, {"tolerance", arguments.tolerance}, {"outputs", outputs}});
  } else {
    fmt::print("verify {}: {} {:g} of the f64 reference\n", all_pass ? "passed" : "FAILED",
               all_pass ? "within" : "not within", arguments.tolerance);
  }
  return all_pass ? 0 : 1;
}

}  // namespace

Command verify_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {"verify", "Compare the compiled code's outputs with an f64 reference", "planish verify model.onnx",
          arguments->run_options_and({{"--tolerance", &arguments->tolerance,
                                       "Largest error, as a share of an output's largest value (default: 1e-4)", "X"}}),
          [arguments] { return check(*arguments); }};
}

}  // namespace planish::cli
