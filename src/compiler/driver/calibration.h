// Calibration for int8, and the error of low precision. Both run the model on this machine, whatever the target.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/driver/options.h"
#include "compiler/driver/samples.h"
#include "planish/model.h"

namespace planish::compiler {

/// The `ranges` of the options: none unless the precision is int8.
std::vector<HostTensor> calibrate(const graph::Graph& source, const Options& options,
                                  const std::vector<Sample>& samples);

/// Each output against the expected one at its position.
std::vector<OutputError> deviations(const std::vector<NamedTensor>& outputs, const std::vector<NamedTensor>& expected);

/// Each output against the same in f32, in the sample where it is worst.
std::vector<OutputError> measure_error(const graph::Graph& source, const Options& options,
                                       const std::vector<Sample>& samples);

/// As `calibrate`, for the library with this description. Throws UserError if int8 does not suit the new weights.
std::vector<HostTensor> calibrate_for_library(const graph::Graph& source, const nlohmann::ordered_json& description,
                                              const std::vector<Sample>& samples);

/// Throws UserError if int8 has turned an output so far that the library would be useless.
void require_usable_int8(const std::vector<OutputError>& measured);

}  // namespace planish::compiler
