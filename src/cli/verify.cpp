#include "api/compilation.h"
#include "base/convert.h"
#include "base/input_log.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "compiler/kernels/gemm/word_layout.h"
#include "io/tensors/formats.h"
#include "ir/graph/ops.h"
#include "ir/graph/stored_weights.h"
#include "run/library.h"
#include "verify/constants.h"
#include "verify/report.h"
#include "verify/threads.h"

namespace planish::cli {
namespace {

struct VerifyArguments : RunArguments {
  std::optional<double> tolerance;
  std::string expect;
  std::string report;
};

/// Four ulps of the coarsest type that the model rounds to: a last bit of f32 can tip each such rounding.
double tolerance_of_types(const graph::Graph& graph) {
  double tolerance = 1e-4;
  const auto admit = [&](ElementType dtype) {
    if (is_half(dtype)) tolerance = std::max(tolerance, dtype == ElementType::f16 ? 0x1p-8 : 0x1p-5);
  };
  for (const graph::NamedValue& output : graph.outputs()) admit(output.value.dtype());
  for (const graph::Node* node : live_nodes(graph)) {
    if (node->op == &ops::kCast && node->stage == graph::ValueStage::run) admit(node->types[0].dtype);
    for (const auto& region : node->regions) tolerance = std::max(tolerance, tolerance_of_types(*region));
  }
  return tolerance;
}

double usual_tolerance(const graph::Graph& graph, const compiler::Options& options) {
  if (options.code.precision != ElementType::f32) return options.code.precision == ElementType::bf16 ? 0.1 : 0.25;
  const auto rounds = [&](const graph::Node& node) { return kernels::rounds_operands(node, options.code); };
  const auto rounds_coarsely = [&](const graph::Node& node) {
    return rounds(node) && !(ops::reads_stored_weights(node) &&
                             kernels::takes_words(ops::stored_weights_of(node).matrix, options.code));
  };
  if (std::ranges::any_of(graph.nodes(), rounds_coarsely)) return 0.1;
  if (std::ranges::any_of(graph.nodes(), rounds)) return 0x1p-8;
  // A GPU also rounds the operands of products, for which the model has no cast.
  return std::max(tolerance_of_types(graph),
                  options.code.target.has_gpu() ? tolerance_of_types(*compiler::optimize(graph, options)) : 0);
}

/// By name, or by position for arrays that were saved without one.
std::vector<verify::OutputComparison> compare_with_file(const std::string& path,
                                                        const std::vector<NamedTensor>& outputs) {
  std::vector<verify::OutputComparison> comparisons;
  for (const auto& [name, expected] : io::load_tensors(path)) {
    auto output = std::ranges::find(outputs, name, &NamedTensor::name);
    if (output == outputs.end() && name == fmt::format("arr_{}", comparisons.size()) &&
        comparisons.size() < outputs.size())
      output = outputs.begin() + std::ssize(comparisons);
    if (output == outputs.end())
      throw UserError("{}: the model has no output '{}'; it has {}", path, name,
                      join(outputs, ", ", &NamedTensor::name));
    const HostTensor& actual = output->tensor;
    if (expected.shape() != actual.shape() || is_quantized(expected.dtype())) {
      throw UserError("{}: '{}' is {}, but these inputs give {}", path, name,
                      describe(expected.dtype(), expected.shape()), describe(actual.dtype(), actual.shape()));
    }
    comparisons.push_back(
        verify::compare(*output, convert(expected, is_float(actual.dtype()) ? ElementType::f64 : actual.dtype())));
  }
  if (comparisons.empty()) throw UserError("{}: the file holds no tensor", path);
  return comparisons;
}

int check(const VerifyArguments& arguments) {
  if (!arguments.expect.empty() && arguments.inputs_file.empty() && arguments.input_files.empty())
    throw UsageError("--expect needs the inputs that gave those outputs; add --inputs FILE");
  std::optional<OutputFile> page;
  if (!arguments.report.empty()) page.emplace(arguments.report);
  InputLog::foresee(arguments.expect);
  foresee_inputs(arguments);
  const CompileOptions given = arguments.compile_options();
  const auto model = detail::Compilation::of(detail::find_source(arguments.model, given), given);
  const compiler::Options& options = model->options;
  const run::Code code = model->load();
  const bool has_inputs = !arguments.inputs_file.empty() || !arguments.input_files.empty() || !arguments.shapes.empty();
  const verify::TrialInputs trial = options.attachment.empty() || has_inputs ? inputs_to_judge(arguments, *model, code)
                                                                             : verify::decode_step(*model->graph);
  const std::vector<NamedTensor>& inputs = trial.inputs;
  const run::Library library(code, run::map_parameters(arguments.parameters));
  const auto [before, outputs, states] = verify::observe_run(library, trial, given.threads);

  verify::Report report{arguments.model, options.code.target.name,
                        arguments.tolerance.value_or(usual_tolerance(*model->graph, options))};
  report.cached_positions = before.length;
  if (!arguments.expect.empty()) report.expected = compare_with_file(arguments.expect, outputs);
  report.outputs = verify::compare_with_reference(*model->graph, inputs, outputs, before);
  const bool diverges = std::ranges::any_of(report.outputs, [&](const auto& output) { return !report.passes(output); });
  verify::Constants constants =
      verify::judge_constants(*model->graph, graph::bind_sizes(*model->graph, verify::in_order(*model->graph, inputs)));
  report.constants = constants.count;
  report.layers = std::move(constants.wrong);
  std::ranges::move(verify::judge_layers(*model->graph, compiler::optimize(*model->graph, options), options, trial,
                                         given.threads, diverges && options.code.precision == ElementType::f32),
                    std::back_inserter(report.layers));
  if (!options.code.target.has_gpu()) {
    report.threads = verify::thread_counts(given.threads);
    if (auto layer = verify::judge_threads(library, *model->graph, options, trial, report.threads))
      report.layers.push_back(std::move(*layer));
  }
  if (arguments.json) {
    print_json(report.json());
  } else {
    fmt::print("{}", report.text());
  }
  if (page) {
    page->write(report.html());
    page->commit();
  }
  return report.passed() ? 0 : 1;
}

}  // namespace

Subcommand verify_command() {
  const auto arguments = std::make_shared<VerifyArguments>();
  return {"verify", "Check each compiled layer, the folded constants and the outputs against a reference",
          "planish verify model.onnx --report report.html",
          arguments->run_options_and(
              {{"--tolerance", &arguments->tolerance,
                "Largest error, as a share of an output's largest value (default: 1e-4; 4 ulps for a model in f16 or "
                "bf16; 0.1 with --precision bf16 or for a quantised "
                "language model; 0.25 in int8)",
                "X"},
               {"--expect", &arguments->expect, "Also compare with these outputs of another runtime", "FILE"},
               {"--report", &arguments->report, "Draw the errors on a page", "FILE.html"}}),
          [arguments] { return check(*arguments); }};
}

}  // namespace planish::cli
