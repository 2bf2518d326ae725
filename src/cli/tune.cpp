#include <cmath>
#include <csignal>

#include "api/compilation.h"
#include "base/text.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "compiler/driver/tuner.h"
#include "io/progress_bar.h"

namespace planish::cli {
namespace {

struct TuneArguments : RunArguments {
  double seconds = 60;
  bool forget = false;
};

volatile std::sig_atomic_t interruption = 0;

/// Makes the first SIGINT or SIGTERM end the search with its record saved. A second one ends the process.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { interruption = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void print_outcome(const compiler::TuningProgress& outcome) {
  print_field("tried", "{} settings so far, {} rounds of them in {:.0f} s; {}", outcome.tried, outcome.rounds,
              outcome.seconds,
              outcome.left == 0 ? "none is left" : fmt::format("run this again for the other {}", outcome.left));
  if (outcome.wrong > 0)
    print_field("discarded", "{} rounds, whose outputs differed from the untuned ones", outcome.wrong);
  if (interruption != 0) {
    print_field("stopped", "what was found is kept, and is used once a search has ended by itself");
  } else if (outcome.layers == 0) {
    print_field("latency", "{:.3f} ms; nothing was faster, so compiles stay as they are",
                outcome.untuned_seconds * 1e3);
  } else {
    print_field("latency", "{:.3f} ms, from {:.3f} ms; later compiles change {} kinds of layer",
                outcome.tuned_seconds * 1e3, outcome.untuned_seconds * 1e3, outcome.layers);
  }
  print_field("record", "{}", outcome.record);
}

int tune(const TuneArguments& arguments) {
  if (!std::isgreater(arguments.seconds, 0))
    throw UsageError("--seconds: expected a positive time; got {}", arguments.seconds);
  CompileOptions given = arguments.compile_options();
  given.untuned = true;
  foresee_inputs(arguments);
  const auto model = detail::Compilation::of(detail::find_source(arguments.model, given), given);
  const compiler::Options& options = model->options;
  compiler::TuningJob job{inputs_to_judge(arguments, *model, model->load()), given.threads, arguments.seconds};
  if (arguments.forget) compiler::write_tuning_record(compiler::tuning_path(*model->graph, options), {});
  compiler::TuningProgress outcome;
  {
    io::ProgressBar bar("tuning");
    job.proceed = [&](const compiler::TuningProgress& progress) {
      const double searched = progress.tried / std::max<double>(progress.tried + progress.left, 1);
      bar.show(std::min(std::max(progress.seconds / arguments.seconds, searched), 1.0),
               fmt::format("{} settings tried, {} left", progress.tried, progress.left));
      return interruption == 0;
    };
    catch_interruptions();
    outcome = compiler::tune(*model->graph, options, job);
  }
  if (arguments.json) {
    print_json({{"record", outcome.record},
                {"rounds", outcome.rounds},
                {"tried", outcome.tried},
                {"left", outcome.left},
                {"discarded_rounds", outcome.wrong},
                {"tuned_layers", outcome.layers},
                {"untuned_ms", outcome.untuned_seconds * 1e3},
                {"tuned_ms", outcome.tuned_seconds * 1e3},
                {"interrupted", interruption != 0}});
  } else {
    print_outcome(outcome);
  }
  return interruption == 0 ? 0 : 128 + interruption;
}

}  // namespace

Subcommand tune_command() {
  const auto arguments = std::make_shared<TuneArguments>();
  return {"tune", "Search for faster kernels on this CPU or GPU; later compiles use them",
          "planish tune model.onnx --seconds 120",
          arguments->run_options_and({{"--seconds", &arguments->seconds, "How long to search (default: 60)", "S"},
                                      {"--forget", &arguments->forget, "Start afresh, in place of going on"}}),
          [arguments] { return tune(*arguments); }};
}

}  // namespace planish::cli
