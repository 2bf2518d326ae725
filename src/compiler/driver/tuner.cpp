#include "compiler/driver/tuner.h"

#include <numeric>

#include "base/error.h"
#include "compiler/driver/pipeline.h"
#include "compiler/driver/trial.h"
#include "run/library.h"
#include "run/timing.h"
#include "runtime/core/program.h"

namespace planish::compiler {
namespace {

/// How far two right candidates may differ. A sum in another order can tip each rounding to f16 or bf16.
double tolerance_of_roundings(const graph::Graph& graph) {
  double tolerance = 2e-4;
  for (const graph::Node* node : live_nodes(graph)) {
    for (const graph::TensorType& type : node->types) {
      if (is_half(type.dtype) && node->stage == graph::ValueStage::run && !node->inputs.empty())
        tolerance = std::max(tolerance, type.dtype == ElementType::f16 ? 0x1p-8 : 0x1p-5);
    }
    for (const auto& region : node->regions) tolerance = std::max(tolerance, tolerance_of_roundings(*region));
  }
  return tolerance;
}

class TunedModel {
 public:
  TunedModel(const Artifact& artifact, const Sample& sample, int threads)
      : artifact_(artifact), library_(artifact.library), session_(library_, threads, kPlanishSessionRepeatable) {
    session_.set_inputs(sample);
    session_.run();
    outputs_ = session_.outputs();
  }

  const Artifact& artifact() const { return artifact_; }
  const std::vector<NamedTensor>& outputs() const { return outputs_; }

  void forget() { times_.clear(); }
  /// Takes one sample of each layer's time, after a run that brings this candidate's weights back into the caches.
  void measure() {
    rewind();
    session_.run();
    rewind();
    const std::vector<double> steps = session_.run_profiled();
    std::map<std::string, double> layers{{kWhole, std::reduce(steps.begin(), steps.end())}};
    for (std::size_t i = 0; i < steps.size(); ++i) layers[artifact_.steps[i].layer] += steps[i];
    for (const auto& [layer, time] : layers) times_[layer].push_back(time);
  }
  /// The lower quartile, since other work on the machine only ever adds time.
  double time_of(const std::string& layer = kWhole) const { return run::quantile(times_.at(layer), 0.25); }

 private:
  static constexpr const char* kWhole = "the whole model";

  /// Each run starts without state, or a KV cache would grow from one to the next.
  void rewind() { library_.check(library_.api().truncate_state(session_.handle(), 0)); }

  Artifact artifact_;
  run::Library library_;
  run::Session session_;
  std::vector<NamedTensor> outputs_;
  std::map<std::string, std::vector<double>> times_;
};

class Tuner {
 public:
  Tuner(const graph::Graph& source, Options options, const TuningJob& job)
      : job_(job),
        options_(std::move(options)),
        progress_{tuning_path(source, options_)},
        record_(read_tuning_record(progress_.record)),
        graph_(optimize(source, options_)),
        untuned_(build({}), job.sample, job.threads) {}

  TuningProgress run() {
    // Time is kept for one more round and for the final race, which takes about two.
    double round_seconds = watch_.seconds();
    for (kernels::Tuning trial = next_trial(); !trial.empty() && goes_on(); trial = next_trial()) {
      if (progress_.rounds > 0 && progress_.seconds + 3 * round_seconds > job_.seconds) break;
      const run::Stopwatch round;
      try_out(trial);
      write_tuning_record(progress_.record, record_);
      round_seconds = round.seconds();
    }
    if (goes_on()) confirm();
    progress_.layers = static_cast<int>(record_.confirmed.size());
    progress_.seconds = watch_.seconds();
    return progress_;
  }

 private:
  bool goes_on() {
    progress_.seconds = watch_.seconds();
    is_stopped_ = is_stopped_ || !job_.proceed(progress_);
    return !is_stopped_;
  }

  Artifact build(const kernels::Tuning& tuning) {
    options_.code.tuning = tuning;
    return compile_optimized(*graph_, options_);
  }

  kernels::Tuning best() const {
    kernels::Tuning tuning;
    for (const auto& [name, layer] : record_.layers) {
      if (!layer.best.empty()) tuning[name] = layer.best;
    }
    return tuning;
  }

  /// The settings that differ from the layer's best in one knob. The other knobs depend on the algorithm, so changing
  /// that resets them.
  static std::vector<kernels::KnobSettings> neighbours(const kernels::Step& step, const kernels::KnobSettings& best) {
    std::vector<kernels::KnobSettings> found;
    for (const kernels::KnobChoice& knob : step.knobs) {
      for (const int value : knob.values) {
        if (value == knob.chosen) continue;
        kernels::KnobSettings& settings =
            found.emplace_back(knob.name == kernels::kAlgorithmKnob.name ? kernels::KnobSettings() : best);
        settings[knob.name] = value;
        if (value == knob.values[0]) settings.erase(knob.name);
      }
    }
    std::erase(found, kernels::KnobSettings());
    return found;
  }

  kernels::Tuning next_trial() {
    options_.code.tuning = best();
    kernels::Tuning trial;
    std::set<std::string> seen;
    progress_.tried = progress_.left = 0;
    for (const kernels::Step& step : kernels::lower(*graph_, options_.code).steps) {
      if (step.knobs.empty() || !seen.insert(step.layer).second) continue;
      const TuningRecord::LayerSearch& layer = record_.layers[step.layer];
      progress_.tried += static_cast<int>(layer.tried.size());
      for (const kernels::KnobSettings& settings : neighbours(step, layer.best)) {
        if (layer.tried.contains(settings)) continue;
        trial.emplace(step.layer, settings);
        ++progress_.left;
      }
    }
    return trial;
  }

  /// Times the candidates in turns. Returns false if the search was stopped.
  bool race(const std::vector<TunedModel*>& candidates, double seconds) {
    constexpr int kFewestTurns = 7;
    constexpr int kMostTurns = 2000;
    const run::Stopwatch watch;
    std::ranges::for_each(candidates, &TunedModel::forget);
    for (int turn = 0; turn < kFewestTurns || (turn < kMostTurns && watch.seconds() < seconds); ++turn) {
      if (!goes_on()) return false;
      std::ranges::for_each(candidates, &TunedModel::measure);
    }
    return true;
  }

  /// Compares the candidate's outputs with the untuned ones. In low precision, rounding can turn a difference in an
  /// accumulator's last bit into one of a whole quantisation level.
  bool is_right(const TunedModel& candidate) const {
    const double tolerance = options_.code.precision == ElementType::f32 ? tolerance_of_roundings(*graph_) : 5e-2;
    return std::ranges::all_of(deviations(candidate.outputs(), untuned_.outputs()),
                               [&](const OutputError& output) { return output.largest_error <= tolerance; });
  }

  void try_out(const kernels::Tuning& trial) {
    constexpr double kClearGain = 0.97;
    TunedModel candidate(build(trial), job_.sample, job_.threads);
    const bool counts = is_right(candidate);
    // The worse of two races: among so many layers, some always win one by chance.
    std::map<std::string, double> times;
    for (const std::vector<TunedModel*>& order : {std::vector{&untuned_, &candidate}, {&candidate, &untuned_}}) {
      if (counts && !race(order, std::min(0.4, job_.seconds / 40))) return;
      for (const auto& [name, settings] : trial)
        times[name] = counts ? std::max(times[name], candidate.time_of(name) / untuned_.time_of(name)) : INFINITY;
    }
    ++progress_.rounds;
    progress_.wrong += counts ? 0 : 1;
    for (const auto& [name, settings] : trial) {
      TuningRecord::LayerSearch& layer = record_.layers[name];
      layer.tried.insert(settings);
      const double time = times.at(name);
      if (time < kClearGain * layer.time) std::tie(layer.best, layer.time) = std::pair(settings, time);
    }
  }

  /// Checks that the library is at least as fast as the untuned one on a single thread too.
  bool holds_alone(const TunedModel& candidate) {
    if (job_.threads == 1 || options_.code.target.has_gpu()) return true;
    TunedModel untuned(untuned_.artifact(), job_.sample, 1);
    TunedModel tuned(candidate.artifact(), job_.sample, 1);
    return race({&untuned, &tuned}, std::min(1.0, job_.seconds / 20)) && tuned.time_of() <= untuned.time_of();
  }

  /// Layers that won alone may lose together, or may have won by chance.
  void confirm() {
    constexpr double kClearGain = 0.99;
    std::map<kernels::Tuning, std::unique_ptr<TunedModel>> rivals;
    std::vector<TunedModel*> all{&untuned_};
    for (const kernels::Tuning& tuning : {record_.confirmed, best()}) {
      if (tuning.empty() || rivals.contains(tuning)) continue;
      all.push_back((rivals[tuning] = std::make_unique<TunedModel>(build(tuning), job_.sample, job_.threads)).get());
    }
    if (!race(all, std::min(2.0, job_.seconds / 10))) return;
    kernels::Tuning winner;
    double fastest = untuned_.time_of();
    for (const auto& [tuning, candidate] : rivals) {
      if (candidate->time_of() < std::min(fastest, kClearGain * untuned_.time_of()) && is_right(*candidate) &&
          holds_alone(*candidate))
        std::tie(winner, fastest) = std::pair(tuning, candidate->time_of());
    }
    if (is_stopped_) return;
    progress_.untuned_seconds = untuned_.time_of();
    progress_.tuned_seconds = fastest;
    record_.confirmed = winner;
    write_tuning_record(progress_.record, record_);
  }

  const run::Stopwatch watch_;
  const TuningJob& job_;
  Options options_;
  TuningProgress progress_;
  TuningRecord record_;
  graph::GraphPtr graph_;
  TunedModel untuned_;
  bool is_stopped_ = false;
};

}  // namespace

TuningProgress tune(const graph::Graph& source, const Options& options, const TuningJob& job) {
  if (!is_tunable(options.code.target))
    throw UserError("the tuner times code on this machine, so the target must be native or a GPU");
  return Tuner(source, options, job).run();
}

}  // namespace planish::compiler
