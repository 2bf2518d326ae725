#include "planish/profile.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "compiler/driver/peak.h"
#include "compiler/driver/size_formula.h"
#include "runtime/os/cpu.h"

namespace planish {
namespace {

using Json = nlohmann::ordered_json;

/// Measures each ceiling when a step first needs it, and records it in the profile.
class Ceilings {
 public:
  Ceilings(Profile& profile, Target target, int threads)
      : profile_(profile), target_(std::move(target)), threads_(threads) {}

  /// Returns the name of the arithmetic on these operands, and its operations a second. Wide integers have no peak.
  std::pair<std::string, double> peak(ElementType operands) {
    if (!is_float(operands) && size_of(operands) > 2) return {"", 0};
    const auto [entry, is_new] = profile_.peaks.try_emplace(
        is_float(operands) ? std::string(name_of(operands)) : fmt::format("int{}", 8 * size_of(operands)));
    if (is_new) entry->second = compiler::measure_peak(target_, threads_, operands);
    return *entry;
  }

  /// Returns the bytes a second at which data can be read while `footprint` bytes compete for the caches. Rounding the
  /// footprint down keeps the result an upper bound.
  double bandwidth(double footprint) {
    constexpr std::int64_t kSmallest = std::int64_t{16} << 10;
    constexpr std::int64_t kLargest = std::int64_t{256} << 20;
    std::int64_t bytes = kSmallest;
    while (bytes < kLargest && static_cast<double>(4 * bytes) <= footprint) bytes *= 4;
    const auto [entry, is_new] = profile_.bandwidths.try_emplace(bytes);
    if (is_new) entry->second = compiler::measure_bandwidth_within(target_, threads_, bytes);
    return entry->second;
  }

 private:
  Profile& profile_;
  Target target_;
  int threads_;
};

SizeValues free_sizes_of(const Module& module, const std::vector<NDArray>& inputs) {
  SizeValues sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& input = module.inputs()[i];
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] < 0) sizes[input.dim_names[axis]] = inputs[i].shape[axis];
    }
  }
  return sizes;
}

StepProfile read_step(const Json& entry) {
  StepProfile step{.node = {entry.at("name"), ""},
                   .nodes = {},
                   .operators = entry.at("operators"),
                   .algorithm = entry.at("algorithm"),
                   .result = entry.at("result")};
  for (const Json& node : entry.value("nodes", Json::array()))
    step.nodes.push_back({node.at("name"), node.at("op_type")});
  const auto main = std::ranges::find(step.nodes, entry.value("node", step.node.name), &ModelNode::name);
  if (main != step.nodes.end()) step.node = *main;
  if (step.nodes.empty() && !step.node.name.empty()) step.nodes = {step.node};
  return step;
}

/// What each call of a step does, at the sizes that were run.
struct WorkOfCall {
  double calls;
  double flops;
  double bytes;  ///< Without the weights of a product.
  double weight_bytes;
  std::optional<ElementType> operands;
};

/// Returns nothing if the step does no work, or if the sizes do not decide how much.
std::optional<WorkOfCall> read_work(const Json& entry, const SizeValues& sizes) {
  if (!entry.contains("work")) return std::nullopt;
  const Json& work = entry["work"];
  const std::optional<double> calls = compiler::evaluate_formula(work.at("calls"), sizes);
  const std::optional<double> bytes = compiler::evaluate_formula(work.at("bytes"), sizes);
  const std::optional<double> flops = compiler::evaluate_formula(work.value("flops", Json(0)), sizes);
  if (!calls || !bytes || !flops || *calls <= 0 || *bytes <= 0) return std::nullopt;
  return WorkOfCall{*calls, *flops, *bytes, work.value("weight_bytes", 0.0), parse_dtype(work.value("operands", ""))};
}

/// The roofline model: a step takes at least as long as its arithmetic at the peak, and as its memory traffic.
void add_ceiling(StepProfile& step, const WorkOfCall& work, double all_weight_bytes, Ceilings& ceilings) {
  const auto [calls, flops, bytes, weight_bytes, operands] = work;
  double least_seconds = calls * bytes / ceilings.bandwidth(bytes);
  // All the other weights pass through the caches between two runs, but not between the iterations of a loop.
  if (weight_bytes > 0) least_seconds += weight_bytes / ceilings.bandwidth(all_weight_bytes);
  if (weight_bytes > 0 && calls > 1) least_seconds += (calls - 1) * weight_bytes / ceilings.bandwidth(weight_bytes);
  step.ceiling = "memory";
  if (operands) {
    const auto [name, peak] = ceilings.peak(*operands);
    if (peak > 0 && calls * flops / peak > least_seconds) {
      step.ceiling = name;
      least_seconds = calls * flops / peak;
    }
  }
  step.share_of_ceiling = least_seconds / step.seconds;
}

}  // namespace

Profile profile(const Module& module, const std::vector<NDArray>& inputs, double seconds) {
  Profile result{module.benchmark(inputs, seconds, true)};
  const Json description = Json::parse(module.graph_json());
  const Json& entries = description.at("steps");
  const std::vector<double>& times = result.timing.step_seconds;
  const double total = std::reduce(times.begin(), times.end());
  for (std::size_t i = 0; i < times.size(); ++i) {
    StepProfile& step = result.steps.emplace_back(read_step(entries.at(i)));
    step.seconds = times[i];
    step.share_of_time = total > 0 ? times[i] / total : 0;
  }

  std::optional<Ceilings> ceilings;
  if (module.device() == "cpu") {
    const auto cpus = static_cast<int>(planish_rt_available_cpus());
    const int threads = module.parts().threads;
    const bool uses_bf16 = description.value("precision", "") == "bf16";
    ceilings.emplace(result, find_target(description.at("target").get<std::string>(), uses_bf16).chosen_here(),
                     threads > 0 ? std::min(threads, cpus) : cpus);
    ceilings->peak(ElementType::f32);
  }
  const SizeValues sizes = free_sizes_of(module, inputs);
  for (std::size_t i = 0; i < times.size(); ++i) {
    StepProfile& step = result.steps[i];
    const std::optional<WorkOfCall> work = read_work(entries[i], sizes);
    if (!work || step.seconds <= 0) continue;
    step.flops = work->calls * work->flops;
    step.bytes = work->calls * (work->bytes + work->weight_bytes);
    if (ceilings) add_ceiling(step, *work, description.at("weight_bytes"), *ceilings);
  }
  return result;
}

}  // namespace planish
