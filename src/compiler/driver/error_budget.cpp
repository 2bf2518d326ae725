#include "compiler/driver/error_budget.h"

#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/convert.h"
#include "base/usage.h"
#include "compiler/driver/calibration.h"
#include "compiler/driver/layer_search.h"
#include "compiler/driver/pipeline.h"
#include "compiler/passes/passes.h"
#include "ir/graph/ops.h"
#include "ir/graph/state.h"

namespace planish::compiler {
namespace {

bool keeps_state(const graph::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const graph::Node& node) { return node.op == &ops::kCommitState; });
}

/// Throws UserError if an output is empty or has NaN, or if all are zero. int8 would seem to agree with such outputs
/// whatever it did to the layers before them.
void require_informative(const std::vector<Outputs>& samples) {
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  bool are_all_zero = true;
  for (const auto& [name, tensor] : samples | std::views::join) {
    if (tensor.size() == 0) throw UserError("output '{}' is empty", name);
    if (!is_float(tensor.dtype())) {
      are_all_zero &= std::ranges::all_of(tensor.buffer().bytes(), is_zero);
      continue;
    }
    const HostTensor floats = convert(tensor, ElementType::f32);
    for (const float value : floats.values<float>()) {
      if (std::isnan(value)) throw UserError("output '{}' has NaN in f32", name);
      are_all_zero &= value == 0;
    }
  }
  if (are_all_zero) throw UserError("every output is zero");
}

/// A model with the samples that its error is measured on. The plan and the ranges are those of the options.
class BudgetCheck {
 public:
  /// Calibrates, if the plan asks for that.
  BudgetCheck(const graph::Graph& source, Options& options, const std::vector<Sample>& given)
      : source_(source),
        options_(options),
        graph_(optimize_in_floats(source, options)),
        samples_(given),
        operands_(low_precision_operands(*graph_, options)),
        lookups_(passes::find_table_lookups(*graph_)),
        given_count_(given.size()) {
    for (std::size_t table = 0; table < lookups_.size(); ++table) {
      if (passes::has_finite_table(*lookups_[table])) finite_tables_.insert(table);
    }
    if (!given.empty()) {
      calibrate_on_samples();
      return;
    }
    samples_ = generated_samples(source);
    if (keeps_state(source)) samples_.resize(1);  // Later runs would need inputs that follow from the first.
    try {
      calibrate_on_samples();
      require_informative(expected_);
    } catch (const UserError& error) {
      throw UserError("int8 cannot be checked on generated inputs: {}. Give typical ones with {}", error.what(),
                      option_name("calibrate", "DATA"));
    }
  }

  std::size_t layer_count() const { return operands_.size() + lookups_.size(); }

  /// The cosine that spends this share of the budget.
  double cosine_at(double share) const {
    return options_.int8.min_cosine + (1 - share) * (1 - options_.int8.min_cosine);
  }

  /// Plans f32 for `layers`, and int8 for all others.
  void widen(const std::vector<std::size_t>& layers) {
    passes::Int8Plan& plan = options_.int8;
    plan.wide_operands.clear();
    plan.dynamic_operands.clear();
    plan.narrow_tables = finite_tables_;
    for (const std::size_t layer : layers) {
      if (layer < operands_.size()) {
        plan.wide_operands[layer] = ElementType::f32;
      } else {
        plan.narrow_tables.erase(layer - operands_.size());
      }
    }
  }

  /// In a calibrated plan, scales the wide operands of matmuls at run time instead. A few tokens with outliers spoil a
  /// range that all rows share, but not a scale for each row. Returns whether there is such an operand.
  bool scale_at_run_time_instead() {
    passes::Int8Plan& plan = options_.int8;
    const auto is_matmul = [](const graph::Node* product) { return product->op == &ops::kMatmul; };
    for (const auto& [number, precision] : plan.wide_operands) {
      if (plan.is_calibrated && std::ranges::all_of(operands_[number].products, is_matmul))
        plan.dynamic_operands.insert(number);
    }
    for (const std::size_t number : plan.dynamic_operands) plan.wide_operands.erase(number);
    return !plan.dynamic_operands.empty();
  }

  /// Plans bf16 for the wide operands that are faster in it. Returns whether there is one.
  bool widen_only_to_bf16() {
    kernels::KernelOptions code = options_.code;
    code.precision = ElementType::bf16;
    if (!code.target.oldest().has_dot_product(ElementType::bf16)) return false;
    const auto gains = [&](const graph::Node* product) {
      return kernels::gains_from_low_precision(*product, code, false);
    };
    bool has_changed = false;
    for (auto& [number, precision] : options_.int8.wide_operands) {
      if (!std::ranges::all_of(operands_[number].products, gains)) continue;
      precision = ElementType::bf16;
      has_changed = true;
    }
    return has_changed;
  }

  /// Compiles the plan, and returns whether it keeps to this share of the budget on every sample.
  bool measure(double share = 1) {
    error_ =
        measure_error(TrialModel(*optimize(source_, options_), ElementType::i8, options_.code), samples_, expected_);
    return has_passed(share);
  }

  bool has_passed(double share = 1) const { return is_within_budget(error_.least_cosine(), share); }

  /// Returns the sample that fared worst in the last measurement. A model with state needs them all, in their order.
  std::vector<Sample> hardest_sample() const {
    if (keeps_state(source_)) return samples_;
    return std::vector<Sample>{samples_[std::ranges::min_element(error_.cosines) - error_.cosines.begin()]};
  }

  /// Throws UserError if the last measurement missed the budget. A plan that is wholly in f32 always passes, since only
  /// the order of its sums can differ from the reference.
  void require_budget(std::string_view cause, std::string_view remedy) const {
    const auto rounds = [&](const graph::Node& node) { return kernels::rounds_operands(node, options_.code); };
    const passes::Int8Plan& plan = options_.int8;
    const bool is_all_wide =
        plan.wide_operands.size() == operands_.size() && plan.narrow_tables.empty() && !plan.allows_words;
    const auto is_f32 = [](const auto& entry) { return entry.second == ElementType::f32; };
    if (is_all_wide && std::ranges::all_of(plan.wide_operands, is_f32) && std::ranges::none_of(graph_->nodes(), rounds))
      return;
    for (const OutputError& output : error_.outputs) {
      if (is_within_budget(output.cosine)) continue;
      throw UserError("{}: on {}, output '{}' has a cosine of {:.4f} with that of f32, and {} is {}. {}", cause,
                      given_count_ == 0 ? "generated inputs" : "the samples", output.name, output.cosine,
                      option_name("min_cosine"), plan.min_cosine, remedy);
    }
  }

  PrecisionReport report() const {
    const passes::Int8Plan& plan = options_.int8;
    PrecisionReport report{.samples = static_cast<int>(given_count_),
                           .outputs = error_.outputs,
                           .min_cosine = plan.min_cosine,
                           .is_calibrated = plan.is_calibrated,
                           .narrow_tables = static_cast<int>(plan.narrow_tables.size())};
    for (std::size_t sample = 0; sample < given_count_; ++sample)
      report.held_out_samples += !plan.is_calibrated || is_held_out(sample, given_count_) ? 1 : 0;
    std::map<int, WideLayer> in_order;
    for (const auto& [number, precision] : plan.wide_operands) {
      if (number >= operands_.size()) continue;  // The plan is another graph's, which packing then refuses.
      for (const graph::Node* product : operands_[number].products)
        in_order[product->id] = {product->label, std::string(name_of_precision(precision))};
    }
    for (std::size_t table = 0; table < lookups_.size(); ++table) {
      if (!plan.narrow_tables.contains(table)) in_order[lookups_[table]->id] = {lookups_[table]->label, "f32"};
    }
    for (const auto& [id, layer] : in_order) report.wide_layers.push_back(layer);
    return report;
  }

 private:
  /// A `min_cosine` of 0 is no limit, so it admits a negative cosine too.
  bool is_within_budget(double cosine, double share = 1) const { return std::max(cosine, 0.0) >= cosine_at(share); }

  void calibrate_on_samples() {
    Calibration calibration = calibrate(source_, options_, samples_);
    options_.ranges = std::move(calibration.ranges);
    expected_ = std::move(calibration.expected);
  }

  const graph::Graph& source_;
  Options& options_;
  graph::GraphPtr graph_;
  std::vector<Sample> samples_;
  std::vector<passes::LowPrecisionOperand> operands_;
  std::vector<const graph::Node*> lookups_;
  std::set<std::size_t>
      finite_tables_;  ///< The others stay wide, even if no sample reads the rows that are not finite.
  std::size_t given_count_;
  std::vector<Outputs> expected_;
  MeasuredError error_;
};

/// Leaves the options with a plan that was compiled and keeps to the budget, or else with every layer in f32.
void search_for_plan(const graph::Graph& source, const Options& options, BudgetCheck& check) {
  // The faster forms of the wide layers must leave room for inputs that are worse than the samples.
  constexpr double kShareOfFasterForms = 0.75;
  const auto suffices = [&](const std::vector<std::size_t>& wide) {
    check.widen(wide);
    if (check.scale_at_run_time_instead() && check.measure(kShareOfFasterForms)) return true;
    check.widen(wide);
    if (check.widen_only_to_bf16() && check.measure(kShareOfFasterForms)) return true;
    check.widen(wide);
    return check.measure();
  };
  const LayerSearch search(source, options, check.hardest_sample());
  std::vector<std::size_t> wide;
  // The search sees one sample, so it aims at a share of the budget. The first share is usually small enough.
  for (const double share : {0.5, 0.125, 0.03}) {
    const std::vector<std::size_t> before =
        std::exchange(wide, search.wide_layers(check.hardest_sample(), check.cosine_at(share)));
    if (wide != before && suffices(wide)) return;
  }
  if (wide.size() == check.layer_count()) return;
  wide.resize(check.layer_count());
  std::iota(wide.begin(), wide.end(), 0);
  suffices(wide);
}

/// The machine that compiles may have no GPU, so the CPU runs the GPU's graph: with the same roundings, and with
/// products of f32, in which those of halves are exact.
std::vector<OutputError> measure_gpu_error(const graph::Graph& source, Options options,
                                           const std::vector<Sample>& inputs) {
  options.libraries.clear();
  const TrialModel narrow(*passes::widen_half_floats(*optimize(source, options), false), ElementType::f32,
                          options.code);
  options.code.target = find_target("native");
  return measure_error(narrow, inputs, calibrate(source, options, inputs).expected).outputs;
}

}  // namespace

PrecisionReport plan_int8(const graph::Graph& source, Options& options, const std::vector<Sample>& samples) {
  options.int8.is_calibrated = !samples.empty();
  std::optional<BudgetCheck> check;
  // No layer can be taken out of words alone, so a budget that they miss by themselves gets a plan without them.
  for (const bool allows_words : {true, false}) {
    options.int8.allows_words = allows_words;
    check.emplace(source, options, samples).widen({});
    if (!check->measure() && check->layer_count() > 0) search_for_plan(source, options, *check);
    if (check->has_passed()) break;
  }
  check->require_budget("int8 does not suit the products of this model that have quantised weights",
                        "Use the precision bf16 or f32");
  return check->report();
}

PrecisionReport follow_int8_plan(const graph::Graph& source, Options& options, const std::vector<Sample>& samples) {
  if (options.int8.is_calibrated && samples.empty()) {
    throw UserError("this int8 library was calibrated, so its weights need typical inputs; give them with {}",
                    option_name("calibrate", "DATA"));
  }
  BudgetCheck check(source, options, samples);
  check.measure();
  check.require_budget("these weights do not suit the layers that are in int8",
                       "Compile the model with them, which chooses the layers again, or lower that limit");
  return check.report();
}

std::vector<OutputError> measure_error(const graph::Graph& source, const Options& options,
                                       const std::vector<Sample>& samples) {
  const std::vector<Sample> inputs = samples.empty() ? std::vector<Sample>{generated_sample(source)} : samples;
  if (options.code.target.has_gpu()) return measure_gpu_error(source, options, inputs);
  const TrialModel narrow(*optimize(source, options), options.code.precision, options.code);
  return measure_error(narrow, inputs, calibrate(source, options, inputs).expected).outputs;
}

}  // namespace planish::compiler
