// Times a bundle's library, its candidates, and each edited*.cu that lies beside it.
#include <cmath>
#include <filesystem>
#include <fstream>
#include <list>

#include "base/text.h"
#include "bundle/runner.h"
#include "run/timing.h"
#include "text/sampler.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::int64_t kShortContext = 8;
constexpr std::int64_t kDecodedTokens = 32;

/// Three calls go first and do not count, since CUDA captures its graph in the second.
double median_seconds(double duration, const std::function<void()>& work) {
  std::vector<double> times;
  for (int i = 0; i < 3; ++i) work();
  for (const run::Stopwatch all; times.size() < 3 || all.seconds() < duration;) {
    const run::Stopwatch one;
    work();
    times.push_back(one.seconds());
  }
  return run::quantile(times, 0.5);
}

class Contender {
 public:
  Contender(const Visit& visit, std::size_t number, const Json& facts, const Contender* usual,
            const fs::path& edit = {})
      : name(!edit.empty() ? edit.filename().string()
             : usual       ? fmt::format("candidate {}", number)
                           : "as compiled"),
        loaded(visit, number, usual ? &usual->loaded : nullptr),
        layers(facts.at("layers")),
        tuning(facts.at("tuning")),
        visit_(visit) {
    if (!edit.empty()) loaded.replace_kernels(edit);
  }

  /// Uploads the weights, and runs once for the `result`.
  void start() {
    runner_.emplace(visit_, loaded.library, visit_.tried.check == BundledCase::Check::sampled);
    if (visit_.tried.llama) {
      fill_context(kShortContext);
      runner_->extend({1}, 1);
    } else {
      runner_->set_inputs(visit_.made.inputs);
      runner_->session.run();
    }
    result = runner_->outputs().at(0);
  }

  /// The figures of a whole run, in seconds.
  Json time(double duration) {
    if (!visit_.tried.llama) return {{"run", median_seconds(duration, [&] { runner_->session.run(); })}};
    Json figures{{"short", time_decoding(kShortContext, duration / 2)}};
    const run::Stopwatch prompt;
    fill_context(long_context());
    figures["prompt"] = prompt.seconds();
    figures["long"] = time_decoding(long_context(), duration / 2);
    return figures;
  }

  /// The median time of one step of each layer. It includes a wait for the device after each step.
  std::map<std::string, double> time_layers() {
    std::map<std::string, std::vector<double>> samples;
    const run::Stopwatch watch;
    for (int turn = 0; turn < 3 || watch.seconds() < 0.05; ++turn) {
      if (visit_.tried.llama) runner_->truncate(long_context());
      const std::vector<double> steps = runner_->session.run_profiled();
      for (std::size_t i = 0; i < steps.size(); ++i) samples[layers.at(i)].push_back(steps[i]);
    }
    std::map<std::string, double> medians;
    for (const auto& [layer, times] : samples) medians[layer] = run::quantile(times, 0.5);
    return medians;
  }

  std::int64_t long_context() const { return std::min<std::int64_t>(2000, visit_.tried.llama.value().context / 2); }

  std::string name;
  LoadedLibrary loaded;
  std::vector<std::string> layers;  ///< Of each step.
  Json tuning;
  NamedTensor result;

 private:
  void fill_context(std::int64_t length) {
    constexpr std::int64_t kTokensInRun = 256;
    const Extents tokens = seeded_tokens(visit_.tried.llama.value(), length);
    runner_->truncate(0);
    for (std::int64_t start = 0; start < length; start += kTokensInRun)
      runner_->extend({tokens.begin() + start, tokens.begin() + std::min(start + kTokensInRun, length)}, 1);
  }

  /// Greedy decoding from `context` positions on, with the logits on the host. Returns the seconds of a token.
  double time_decoding(std::int64_t context, double duration) {
    text::Sampler greedy({.temperature = 0});
    std::int64_t token = 1;
    std::int64_t decoded = 0;
    return median_seconds(duration, [&] {
      if (decoded++ % kDecodedTokens == 0) runner_->truncate(context);
      const std::span logits = runner_->extend({token}, 1);
      token = greedy.sample(logits, {});
      if (!std::isfinite(logits[token])) throw UserError("{} gives logits that are not finite", name);
    });
  }

  const Visit& visit_;
  std::optional<Runner> runner_;
};

void print_layers(std::list<Contender>& contenders) {
  std::vector<std::map<std::string, double>> times;
  for (Contender& each : contenders) times.push_back(each.time_layers());
  const Contender& usual = contenders.front();
  std::set<std::string> seen;
  for (std::size_t i = 0; i < usual.layers.size(); ++i) {
    const std::string& layer = usual.layers[i];
    if (!seen.insert(layer).second) continue;
    const auto& step = usual.loaded.description.at("steps").at(i);
    fmt::print("  {:7.1f} us x{} {} {}: {}\n", 1e6 * times[0].at(layer), std::ranges::count(usual.layers, layer),
               step.value("name", ""), step.value("result", ""), step.value("algorithm", ""));
    auto own = times.begin();
    for (const Contender& each : contenders) {
      const auto& theirs = *own++;
      if (&each == &usual || !theirs.contains(layer) || !(each.tuning.empty() || each.tuning.contains(layer))) continue;
      fmt::print("    {:7.1f} us with {}\n", 1e6 * theirs.at(layer),
                 each.tuning.empty() ? each.name : each.tuning[layer].dump());
    }
  }
}

}  // namespace

Json time_case(const Visit& visit, const std::function<void()>& await_turn) {
  const Json libraries = Json::parse(std::ifstream(visit.folder + "/case.json")).at("libraries");
  std::list<Contender> contenders;
  Contender& usual = contenders.emplace_back(visit, 0, libraries.at(0), nullptr);
  for (std::size_t i = 1; i < libraries.size(); ++i) contenders.emplace_back(visit, i, libraries[i], &usual);
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(visit.folder), fs::directory_iterator())) {
    if (path.filename().string().starts_with("edited") && path.extension() == ".cu")
      contenders.emplace_back(visit, 0, libraries[0], &usual, path);
  }
  usual.start();
  await_turn();

  Json figures;
  for (Contender& each : contenders) {
    // A kernel's fault ends the process, so the others start only once the usual one's times are printed.
    if (&each != &usual) each.start();
    const Json times = each.time(&each == &usual ? 0.5 : 0.15);
    // Both may be off by the tolerance, in opposite directions.
    const double difference = verify::compare(each.result, usual.result.tensor).error;
    const bool is_wrong = difference > 2 * visit.tried.of.tolerance;
    std::string line;
    for (const auto& [what, seconds] : times.items())
      line += fmt::format(" {} {:.4f} ms", what, 1e3 * seconds.get<double>());
    fmt::print("  {}:{}{}\n", each.name, line, is_wrong ? fmt::format(", and DIFFERS by {:.1e}", difference) : "");
    if (&each == &usual) figures = times;
    if (is_wrong) figures["wrong"].push_back(each.name);
  }
  print_layers(contenders);
  if (const auto& shape = visit.tried.llama) {
    figures["contexts"] = {{"short", kShortContext}, {"long", usual.long_context()}};
    figures["weight_bytes"] = weight_bytes_per_token(*shape);
    figures["bytes_per_position"] = usual.loaded.description.at("state_bytes_per_position").get<std::int64_t>();
  }
  return figures;
}

}  // namespace planish::test
