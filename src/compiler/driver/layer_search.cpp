#include "compiler/driver/layer_search.h"

#include <numeric>
#include <queue>

#include "compiler/driver/pipeline.h"
#include "compiler/driver/preparation.h"

namespace planish::compiler {
namespace {

constexpr const char* kSwitchesInput = "$switches";

std::vector<Sample> with_switches(std::vector<Sample> samples, const std::vector<std::uint8_t>& switches) {
  const HostTensor tensor = HostTensor::of(ElementType::boolean, {std::ssize(switches)}, switches);
  for (Sample& sample : samples) sample.push_back({kSwitchesInput, tensor});
  return samples;
}

/// For each layer, its multiplications at the typical sizes, or the elements of its table.
std::vector<double> work_of_layers(const graph::Graph& graph, const passes::Int8Layers& layers) {
  const auto count = [&](graph::Value value) { return static_cast<double>(graph.typical(product(value.shape()))); };
  std::vector<double> work;
  for (const passes::LowPrecisionOperand& operand : layers.operands) {
    double& total = work.emplace_back();
    for (const graph::Node* node : operand.products)
      total +=
          count(node->output()) * count(node->inputs[1]) / static_cast<double>(graph.typical(node->output().dim(-1)));
  }
  for (const graph::Node* lookup : passes::find_table_lookups(graph)) work.push_back(count(lookup->inputs[0]));
  return work;
}

}  // namespace

LayerSearch::LayerSearch(const graph::Graph& source, const Options& options, const std::vector<Sample>& samples) {
  const graph::GraphPtr graph = optimize_in_floats(source, options);
  const passes::Int8Layers layers = int8_layers(*graph, options);
  const std::vector<double> work = work_of_layers(*graph, layers);
  graph->add_input(kSwitchesInput, {ElementType::boolean, {std::ssize(work)}});
  model_.emplace(*passes::switch_int8_layers(*graph, layers, options.int8.is_calibrated), ElementType::i8,
                 options.code);
  ranking_.resize(work.size());
  std::iota(ranking_.begin(), ranking_.end(), 0);

  estimate_errors(samples, 1 - options.int8.min_cosine);
  std::ranges::sort(ranking_, {}, [&](std::size_t layer) { return std::pair(-errors_[layer] / work[layer], layer); });
}

/// A run for each layer would take too long in a deep model. Neighbours are therefore tried together, and only the
/// groups with the largest errors are halved. The layers of a group share its error evenly.
void LayerSearch::estimate_errors(const std::vector<Sample>& samples, double budget) {
  constexpr std::size_t kFirstGroups = 8;
  constexpr int kMostHalvings = 16;
  constexpr double kNegligibleShare = 1.0 / 16;
  const std::vector<Outputs> expected = run_in_f32(samples);
  const std::size_t count = ranking_.size();
  errors_.resize(count);
  std::priority_queue<std::tuple<double, std::size_t, std::size_t>> groups;
  const auto measure = [&](std::size_t begin, std::size_t end) {
    if (begin == end) return;
    Switches switches(count);
    std::ranges::fill(std::span(switches).subspan(begin, end - begin), 1);
    const double error = 1 - least_cosine(switches, samples, expected);
    std::ranges::fill(std::span(errors_).subspan(begin, end - begin), error / static_cast<double>(end - begin));
    if (end - begin > 1 && error > kNegligibleShare * budget) groups.emplace(error, begin, end);
  };
  for (std::size_t i = 0; i < kFirstGroups; ++i) measure(i * count / kFirstGroups, (i + 1) * count / kFirstGroups);
  for (int halving = 0; halving < kMostHalvings && !groups.empty(); ++halving) {
    const auto [error, begin, end] = groups.top();
    groups.pop();
    measure(begin, std::midpoint(begin, end));
    measure(std::midpoint(begin, end), end);
  }
}

std::vector<std::size_t> LayerSearch::wide_layers(const std::vector<Sample>& samples, double min_cosine) const {
  const std::vector<Outputs> expected = run_in_f32(samples);
  // The error falls as layers are widened, apart from noise, so bisection finds how many of the worst must be.
  std::size_t fewest = 1;
  std::size_t enough = ranking_.size();
  double slack = 1 - min_cosine;
  while (fewest < enough) {
    const std::size_t count = std::midpoint(fewest, enough);
    Switches switches(ranking_.size(), 1);
    for (const std::size_t layer : std::span(ranking_).first(count)) switches[layer] = 0;
    if (const double cosine = least_cosine(switches, samples, expected); cosine >= min_cosine) {
      enough = count;
      slack = cosine - min_cosine;
    } else {
      fewest = count + 1;
    }
  }
  // Errors roughly add up, so a picked layer whose own error fits in the slack can be narrow after all. The last layer
  // that was picked stays wide, since bisection found that the others were not enough.
  std::vector<std::size_t> wide{ranking_[enough - 1]};
  for (std::size_t place = enough - 1; place-- > 0;) {
    const std::size_t layer = ranking_[place];
    if (errors_[layer] < slack) {
      slack -= errors_[layer];
    } else {
      wide.push_back(layer);
    }
  }
  std::ranges::sort(wide);
  return wide;
}

std::vector<Outputs> LayerSearch::run_in_f32(const std::vector<Sample>& samples) const {
  std::vector<Outputs> all;
  model_->run(with_switches(samples, Switches(ranking_.size())),
              [&](std::size_t /*sample*/, Outputs outputs) { all.push_back(std::move(outputs)); });
  return all;
}

double LayerSearch::least_cosine(const Switches& switches, const std::vector<Sample>& samples,
                                 const std::vector<Outputs>& expected) const {
  return measure_error(*model_, with_switches(samples, switches), expected).least_cosine();
}

}  // namespace planish::compiler
