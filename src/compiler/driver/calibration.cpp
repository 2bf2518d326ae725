#include "compiler/driver/calibration.h"

#include <cmath>

#include "base/error.h"
#include "compiler/driver/pipeline.h"

namespace planish::compiler {
namespace {

class ChannelStatistics {
 public:
  explicit ChannelStatistics(const passes::LowPrecisionOperand& operand)
      : axis_(operand.axis), label_(operand.products[0]->label), channels_(operand.source.dim(axis_).constant()) {}

  void require_finite(const HostTensor& tensor) const {
    if (!std::ranges::all_of(tensor.values<float>(), [](float value) { return std::isfinite(value); }))
      throw UserError("the samples bring NaN or infinity to node '{}'; calibrate on finite, typical inputs", label_);
  }

  void add(const HostTensor& tensor) {
    const std::int64_t run = element_count({tensor.shape().begin() + axis_ + 1, tensor.shape().end()});
    const std::span<const float> values = tensor.values<float>();
    for (auto next = values.begin(); next != values.end();) {
      for (Channel& channel : channels_) {
        for (const auto end = next + run; next != end; ++next) channel.add(*next);
      }
      count_ += run;
    }
  }

  HostTensor ranges() const {
    const std::size_t size = channels_.size();
    std::vector<float> rows(3 * size);
    for (std::size_t i = 0; i < size && count_ > 0; ++i) {
      rows[i] = channels_[i].low;
      rows[size + i] = channels_[i].high;
      // A single value gives no mean: a bias that was fitted to it would add its rounding error to every other input.
      if (count_ > 1) rows[2 * size + i] = static_cast<float>(channels_[i].sum / static_cast<double>(count_));
    }
    return HostTensor::of(ElementType::f32, {3, std::ssize(channels_)}, rows);
  }

 private:
  struct Channel {
    float low = INFINITY;
    float high = -INFINITY;
    double sum = 0;

    void add(float value) {
      low = std::min(low, value);
      high = std::max(high, value);
      sum += value;
    }
  };

  int axis_;
  std::string label_;
  std::vector<Channel> channels_;
  std::int64_t count_ = 0;
};

}  // namespace

bool is_held_out(std::size_t sample, std::size_t count) {
  constexpr std::size_t kPeriod = 4;
  return sample > 0 && (count - 1 - sample) % kPeriod == 0;
}

Calibration calibrate(const graph::Graph& source, const Options& options, const std::vector<Sample>& samples) {
  const graph::GraphPtr graph = optimize_in_floats(source, options);
  const std::size_t first = graph->outputs().size();
  std::vector<ChannelStatistics> statistics;
  if (options.code.precision == ElementType::i8 && options.int8.is_calibrated) {
    for (const passes::LowPrecisionOperand& operand : low_precision_operands(*graph, options)) {
      graph->add_output(fmt::format("$operand{}", statistics.size()), operand.source);
      statistics.emplace_back(operand);
    }
  }
  Calibration result;
  const TrialModel model(*graph, ElementType::f32, options.code);
  model.run(samples, [&](std::size_t sample, Outputs outputs) {
    for (std::size_t i = 0; i < statistics.size(); ++i) {
      statistics[i].require_finite(outputs[first + i].tensor);
      if (!is_held_out(sample, samples.size())) statistics[i].add(outputs[first + i].tensor);
    }
    outputs.resize(first);
    result.expected.push_back(std::move(outputs));
  });
  std::ranges::transform(statistics, std::back_inserter(result.ranges), &ChannelStatistics::ranges);
  return result;
}

}  // namespace planish::compiler
