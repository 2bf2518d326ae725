// Runs a model on this machine, whatever its target, to see what low precision does to its outputs.
#pragma once

#include "compiler/driver/options.h"
#include "compiler/driver/samples.h"
#include "planish/model.h"
#include "run/library.h"

namespace planish::compiler {

using Outputs = std::vector<NamedTensor>;

/// A model that is compiled at a low level of optimisation, since it runs only a few times.
class TrialModel {
 public:
  /// The graph was optimised for the target of `code`.
  TrialModel(graph::Graph& optimized, ElementType precision, const kernels::KernelOptions& code);

  /// Runs the samples in order in a new session, so that state and random numbers are the same at each call.
  void run(const std::vector<Sample>& samples, const std::function<void(std::size_t, Outputs)>& take) const;

 private:
  run::Library library_;
};

/// Compares each output with the expected one at its position. Indices and single numbers, whose plain cosine says
/// nothing, get the stand-ins that docs/precision.md describes.
std::vector<OutputError> deviations(const Outputs& outputs, const Outputs& expected);

/// The error of a model on some samples.
struct MeasuredError {
  std::vector<OutputError> outputs;  ///< Each output's error in the sample where it is worst.
  std::vector<double> cosines;       ///< For each sample, the cosine of its worst output.

  double least_cosine() const;
};

MeasuredError measure_error(const TrialModel& model, const std::vector<Sample>& samples,
                            const std::vector<Outputs>& expected);

}  // namespace planish::compiler
