#include "compiler/driver/trial.h"

#include <cmath>

#include "base/convert.h"
#include "compiler/driver/pipeline.h"
#include "runtime/core/program.h"

namespace planish::compiler {
namespace {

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
  std::int64_t unequal = 0;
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
    unequal += x != y ? 1 : 0;
  }
  if (difference == 0) return {output.name, 1, 0};
  const double error = difference / largest;
  // Neighbouring indices are no more alike than distant ones. The cosine of their one-hot forms is the share that
  // agree.
  if (expected.dtype() == ElementType::i32 || expected.dtype() == ElementType::i64)
    return {output.name, 1 - static_cast<double>(unequal) / static_cast<double>(expected.size()), error};
  // Any two numbers of one sign have a cosine of 1. The error counts as perpendicular, which it is in a long output.
  if (expected.size() == 1) return {output.name, 1 / std::hypot(1.0, error), error};
  return {output.name, products == 0 ? 0 : products / std::sqrt(squares[0] * squares[1]), error};
}

/// A trial pairs no products, since a graph for another target does not mark those that must stay plain.
Target trial_target(ElementType precision) {
  Target target = find_target("native", precision == ElementType::bf16);
  target.pairing.reset();
  return target;
}

}  // namespace

TrialModel::TrialModel(graph::Graph& optimized, ElementType precision, const kernels::KernelOptions& code)
    : library_(compile_optimized(optimized, {{.target = trial_target(precision),
                                              .exact = code.exact,
                                              .level = 2,
                                              .precision = precision,
                                              .imitated = code.target}})
                   .library) {}

void TrialModel::run(const std::vector<Sample>& samples, const std::function<void(std::size_t, Outputs)>& take) const {
  run::Session session(library_, 0, kPlanishSessionRepeatable);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    session.set_inputs(samples[i]);
    session.run();
    take(i, session.outputs());
  }
}

std::vector<OutputError> deviations(const Outputs& outputs, const Outputs& expected) {
  std::vector<OutputError> found(outputs.size());
  std::ranges::transform(outputs, expected, found.begin(), [](const NamedTensor& output, const NamedTensor& other) {
    return deviation_of(output, other.tensor);
  });
  return found;
}

double MeasuredError::least_cosine() const { return cosines.empty() ? 1 : std::ranges::min(cosines); }

MeasuredError measure_error(const TrialModel& model, const std::vector<Sample>& samples,
                            const std::vector<Outputs>& expected) {
  MeasuredError error{.cosines = std::vector<double>(samples.size(), 1)};
  model.run(samples, [&](std::size_t sample, const Outputs& outputs) {
    const std::vector<OutputError> found = deviations(outputs, expected[sample]);
    error.outputs.resize(found.size(), {.cosine = 1});
    for (std::size_t i = 0; i < found.size(); ++i) {
      OutputError& worst = error.outputs[i];
      worst = {found[i].name, std::min(found[i].cosine, worst.cosine),
               std::max(found[i].largest_error, worst.largest_error)};
      error.cosines[sample] = std::min(error.cosines[sample], found[i].cosine);
    }
  });
  return error;
}

}  // namespace planish::compiler
