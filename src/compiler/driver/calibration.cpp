#include "compiler/driver/calibration.h"

#include <cmath>

#include "base/convert.h"
#include "base/error.h"
#include "compiler/driver/description.h"
#include "compiler/driver/pipeline.h"
#include "run/library.h"
#include "runtime/core/program.h"

namespace planish::compiler {
namespace {

/// A model that is compiled at a low level of optimisation, since it runs only a few times.
class Trial {
 public:
  Trial(graph::Graph& optimized, ElementType precision)
      : library_(compile_optimized(optimized, {{.target = find_target("native", precision == ElementType::bf16),
                                                .level = 2,
                                                .precision = precision}})
                     .library),
        session_(library_, 0, kPlanishSessionRepeatable) {}

  std::vector<NamedTensor> run(const Sample& sample) {
    session_.set_inputs(sample);
    session_.run();
    return session_.outputs();
  }

 private:
  run::Library library_;
  run::Session session_;
};

class ChannelStatistics {
 public:
  explicit ChannelStatistics(const passes::LowPrecisionOperand& operand)
      : axis_(operand.axis), label_(operand.products[0]->label), channels_(operand.source.dim(axis_).constant()) {}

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
      if (!std::isfinite(channels_[i].sum))
        throw UserError("the samples bring NaN or infinity to node '{}'; calibrate on finite, typical inputs", label_);
      rows[i] = channels_[i].low;
      rows[size + i] = channels_[i].high;
      // One value is no mean, and a bias fitted to it would add its rounding error to every other input's.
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

OutputError deviation_of(const NamedTensor& output, const HostTensor& expected) {
  if (output.tensor.shape() != expected.shape()) return {output.name, 0, INFINITY};
  if (expected.dtype() == ElementType::c64) {
    const auto parts = [](const HostTensor& tensor) {
      return HostTensor(ElementType::f32, {2 * tensor.size()}, tensor.buffer());
    };
    return deviation_of({output.name, parts(output.tensor)}, parts(expected));
  }
  const std::array tensors{convert(output.tensor, ElementType::f64), convert(expected, ElementType::f64)};
  double products = 0;
  std::array<double, 2> squares{};
  double difference = 0;
  double largest = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const double x = tensors[0].values<double>()[i];
    const double y = tensors[1].values<double>()[i];
    if (!std::isfinite(x) || !std::isfinite(y)) {
      if (x == y || (std::isnan(x) && std::isnan(y))) continue;
      return {output.name, 0, INFINITY};
    }
    products += x * y;
    squares = {squares[0] + x * x, squares[1] + y * y};
    difference = std::max(difference, std::abs(x - y));
    largest = std::max(largest, std::abs(y));
  }
  if (difference == 0) return {output.name, 1, 0};
  return {output.name, products == 0 ? 0 : products / std::sqrt(squares[0] * squares[1]), difference / largest};
}

}  // namespace

std::vector<HostTensor> calibrate(const graph::Graph& source, const Options& options,
                                  const std::vector<Sample>& samples) {
  if (options.code.precision != ElementType::i8 || samples.empty()) return {};
  const graph::GraphPtr graph = optimize_in_floats(source, options);
  const std::size_t first = graph->outputs().size();
  std::vector<ChannelStatistics> statistics;
  for (const passes::LowPrecisionOperand& operand : low_precision_operands(*graph, options)) {
    graph->add_output(fmt::format("$operand{}", statistics.size()), operand.source);
    statistics.emplace_back(operand);
  }
  if (statistics.empty()) return {};
  Trial trial(*graph, ElementType::f32);
  for (const Sample& sample : samples) {
    const std::vector<NamedTensor> outputs = trial.run(sample);
    for (std::size_t i = 0; i < statistics.size(); ++i) statistics[i].add(outputs[first + i].tensor);
  }
  std::vector<HostTensor> ranges(statistics.size());
  std::ranges::transform(statistics, ranges.begin(), &ChannelStatistics::ranges);
  return ranges;
}

std::vector<OutputError> deviations(const std::vector<NamedTensor>& outputs, const std::vector<NamedTensor>& expected) {
  std::vector<OutputError> found(outputs.size());
  std::ranges::transform(outputs, expected, found.begin(), [](const NamedTensor& output, const NamedTensor& other) {
    return deviation_of(output, other.tensor);
  });
  return found;
}

std::vector<OutputError> measure_error(const graph::Graph& source, const Options& options,
                                       const std::vector<Sample>& samples) {
  Trial wide(*optimize_in_floats(source, options), ElementType::f32);
  Trial narrow(*optimize(source, options), options.code.precision);
  std::vector<OutputError> worst;
  for (const Sample& sample : samples) {
    const std::vector<OutputError> found = deviations(narrow.run(sample), wide.run(sample));
    worst.resize(found.size(), {.cosine = 1});
    std::ranges::transform(found, worst, worst.begin(), [](const OutputError& a, const OutputError& b) {
      return OutputError{a.name, std::min(a.cosine, b.cosine), std::max(a.largest_error, b.largest_error)};
    });
  }
  return worst;
}

std::vector<HostTensor> calibrate_for_library(const graph::Graph& source, const nlohmann::ordered_json& description,
                                              const std::vector<Sample>& samples) {
  Options options = options_of(description);
  options.ranges = calibrate(source, options, samples);
  if (!options.ranges.empty()) require_usable_int8(measure_error(source, options, samples));
  return options.ranges;
}

void require_usable_int8(const std::vector<OutputError>& measured) {
  constexpr double kLeastCosine = 0.9;
  for (const OutputError& deviation : measured) {
    if (deviation.cosine >= kLeastCosine) continue;
    throw UserError(
        "int8 does not suit this model: on the calibration samples, output '{}' has a cosine of {:.3f} with that of "
        "f32, and needs at least {}. Use the precision bf16 or f32; `planish verify` with the same options shows each "
        "layer's error",
        deviation.name, deviation.cosine, kLeastCosine);
  }
}

}  // namespace planish::compiler
