#include "api/options.h"
#include "base/text.h"
#include "cli/model_arguments.h"
#include "cli/report.h"
#include "verify/conformance.h"

namespace planish::cli {
namespace {

int conform(const ModelArguments& arguments) {
  const compiler::Options options = detail::compiler_options(arguments.compile_options());
  detail::require_loadable(options.code.target);
  if (!options.code.target.runs_here())
    throw UserError("this CPU cannot run {}, which needs {}", options.code.target.name,
                    join(options.code.target.features, " "));
  constexpr std::string_view kRow = "{:<18}{:<6}{:<17}{:>7}{:>15}\n";
  if (!arguments.json) fmt::print(kRow, "operator", "type", "form", "passed", "of the bound");
  Json rows = Json::array();
  int tests = 0;
  int failed = 0;
  verify::check_conformance(options, [&](const verify::Conformance& row) {
    const int failures = static_cast<int>(row.objections.size());
    tests += row.tests;
    failed += failures;
    rows.push_back({{"operator", row.name},
                    {"type", row.type},
                    {"form", row.form},
                    {"tests", row.tests},
                    {"failures", row.objections},
                    {"share_of_bound", row.share}});
    if (arguments.json) return;
    fmt::print(kRow, row.name, row.type, row.form, fmt::format("{}/{}", row.tests - failures, row.tests),
               fmt::format("{:.1f}%", 100 * row.share));
    for (const std::string& objection : row.objections) fmt::print("  FAILED {}\n", objection);
    std::fflush(stdout);
  });
  if (arguments.json) {
    print_json({{"passed", failed == 0}, {"target", options.code.target.name}, {"operators", rows}});
  } else {
    fmt::print("{} of {} tests passed on {}\n", tests - failed, tests, options.code.target.name);
  }
  return failed == 0 ? 0 : 1;
}

}  // namespace

Subcommand conform_command() {
  const auto arguments = std::make_shared<ModelArguments>();
  return {"conform", "Run the kernels on TOSA's test data, under its error bounds",
          "planish conform --target x86-64-v3",
          only(arguments->options_and({}), {"--target", "--exact", "--opt-level", "--json"}),
          [arguments] { return conform(*arguments); }};
}

}  // namespace planish::cli
