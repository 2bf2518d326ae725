// Calibration for int8: the range of each channel that a product reads.
#pragma once

#include "compiler/driver/trial.h"

namespace planish::compiler {

/// Returns whether a sample is kept out of calibration, so that the error budget is checked on unseen inputs too.
/// Every fourth sample is, counted from the last, but never the first.
bool is_held_out(std::size_t sample, std::size_t count);

struct Calibration {
  std::vector<HostTensor> ranges;  ///< Empty unless the options ask for calibrated int8.
  std::vector<Outputs> expected;   ///< What f32 gives for each sample.
};

/// Runs the samples in f32 on this machine, whatever the target.
Calibration calibrate(const graph::Graph& source, const Options& options, const std::vector<Sample>& samples);

}  // namespace planish::compiler
