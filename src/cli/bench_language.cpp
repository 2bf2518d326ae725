#include "cli/bench_language.h"

#include "api/options.h"
#include "base/random.h"
#include "base/text.h"
#include "cli/language_arguments.h"
#include "cli/report.h"
#include "compiler/driver/peak.h"
#include "run/description.h"
#include "run/timing.h"
#include "runtime/os/cpu.h"
#include "tasks/state.h"

namespace planish::cli {
namespace {

/// The median seconds of `body`, which runs at least once and until `seconds` have passed.
double median_seconds(double seconds, const std::function<void()>& body) {
  std::vector<double> times;
  for (const run::Stopwatch all; times.empty() || all.seconds() < seconds;) {
    const run::Stopwatch one;
    body();
    times.push_back(one.seconds());
  }
  return run::quantile(times, 0.5);
}

/// Each kind of step's share of the time, summed over all layers.
Json summarise(const Json& steps, const std::vector<double>& seconds) {
  std::map<std::string, double> totals;
  double all = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::string name = steps[i].at("name");
    if (name.starts_with("blk.")) name.erase(0, name.find('.', 4) + 1);
    totals[fmt::format("{:<20} {}", name, steps[i].at("algorithm").get<std::string>())] += seconds[i];
    all += seconds[i];
  }
  Json shares = Json::object();
  for (const auto& [name, total] : totals) shares[name] = total / all;
  return shares;
}

void add_ceilings(Json& report, const Json& description) {
  const Target target = find_target(description.at("target").get<std::string>()).chosen_here();
  if (target.has_gpu()) return;
  const int threads = std::min(report.at("threads").get<int>(), static_cast<int>(planish_rt_available_cpus()));
  report["int8_peak_gops"] = compiler::measure_peak(target, threads, ElementType::i8) * 1e-9;
  report["bandwidth_gb_per_s"] = compiler::measure_bandwidth(target, threads) * 1e-9;
}

void print_report(const Json& report) {
  for (const std::string phase : {"prefill", "decode"}) {
    if (!report.contains(phase + "_tokens_per_s")) continue;
    const Json shares = report.value(phase + "_profile", Json::object());
    for (const auto& [name, share] : shares.items())
      fmt::print("{:>7.1f}%  {}\n", 100 * share.get<double>(), printable(name));
    fmt::print("{:<8}{:.1f} tokens/s ({} tokens after {}, on {} thread{})\n", phase,
               report[phase + "_tokens_per_s"].get<double>(),
               report.at(phase == "decode" ? "new_tokens" : "prompt_tokens").get<int>(),
               report.at("depth").get<int>() + (phase == "decode" ? report.at("prompt_tokens").get<int>() : 0),
               report.at("threads").get<int>(), report.at("threads") == 1 ? "" : "s");
  }
  if (!report.contains("int8_peak_gops")) return;
  fmt::print("Measured now, the machine does {:.0f} G operations/s on bytes, and reads memory at {:.1f} GB/s.\n",
             report["int8_peak_gops"].get<double>(), report["bandwidth_gb_per_s"].get<double>());
}

}  // namespace

bool is_for_language(const BenchArguments& arguments) {
  if (arguments.prompt_tokens || arguments.new_tokens || arguments.depth) return true;
  const importer::ModelSource source = detail::find_source(arguments.model, arguments.compile_options());
  return source.kind == importer::ModelKind::library ? run::read_description(source.file).contains("attachment_bytes")
                                                     : source.is_language_model();
}

int bench_language_model(const BenchArguments& arguments) {
  if (std::min({arguments.prompt_tokens.value_or(0), arguments.new_tokens.value_or(0), arguments.depth.value_or(0)}) <
      0)
    throw UsageError("--prompt-tokens, --new-tokens and --depth cannot be negative");
  if (!arguments.inputs_file.empty() || !arguments.input_files.empty() || !arguments.shapes.empty() ||
      !arguments.given.weights.empty())
    throw UsageError("--inputs, --input, --shape and --weights do not apply to a language model; see --prompt-tokens");
  const LanguageModel model = open_language_model(arguments);
  tasks::Context& context = model.state().context();
  const std::int64_t depth = arguments.depth.value_or(0);
  const std::int64_t prompt = arguments.prompt_tokens.value_or(std::min<std::int64_t>(256, context.length() / 2));
  const std::int64_t fresh = arguments.new_tokens.value_or(std::min<std::int64_t>(64, context.length() / 2));
  if (std::max({depth, prompt, fresh}) > context.length() || depth + prompt + fresh > context.length()) {
    throw UserError(
        "the model's context holds {} tokens, so it has no room for {}, {} and {}; lower them, or raise --context",
        context.length(), depth, prompt, fresh);
  }
  Random random(0);
  text::Tokens tokens(depth + prompt + fresh);
  for (text::Token& token : tokens) token = static_cast<text::Token>(random.below(context.vocabulary_size()));
  // Rewinds the KV cache to `first` and evaluates up to `end`, asking only for the last logits.
  const auto feed = [&](std::int64_t first, std::int64_t end) {
    context.truncate(first);
    context.evaluate(std::span(tokens).first(end), end - 1, [](std::int64_t, std::span<const float>) {});
  };
  if (!tokens.empty()) feed(0, depth + std::min<std::int64_t>(prompt + fresh, 1));

  const Json description = Json::parse(model.state().library().api().info->description);
  Json report{{"threads", arguments.given.threads > 0 ? arguments.given.threads : planish_rt_available_cpus()},
              {"depth", depth},
              {"prompt_tokens", prompt},
              {"new_tokens", fresh},
              {"weight_bytes", description.at("weight_bytes")}};
  const auto measure = [&](const std::string& phase, std::int64_t count, const std::function<void()>& body) {
    if (count == 0) return;
    std::vector<double> profile;
    context.profile = arguments.profile ? &profile : nullptr;
    report[phase + "_tokens_per_s"] = static_cast<double>(count) / median_seconds(arguments.seconds, body);
    context.profile = nullptr;
    if (arguments.profile) report[phase + "_profile"] = summarise(description.at("steps"), profile);
  };
  measure("prefill", prompt, [&] { feed(depth, depth + prompt); });
  measure("decode", fresh, [&] {
    for (std::int64_t position = depth + prompt; position < std::ssize(tokens); ++position)
      feed(position, position + 1);
  });
  if (arguments.profile) add_ceilings(report, description);
  (arguments.json ? print_json : print_report)(report);
  return 0;
}

}  // namespace planish::cli
