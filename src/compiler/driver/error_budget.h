// Chooses the layers that int8 narrows, so that each output keeps a cosine with that of f32. Wherever `samples` is
// empty, generated inputs take their place.
#pragma once

#include "compiler/driver/options.h"
#include "compiler/driver/samples.h"
#include "planish/model.h"

namespace planish::compiler {

constexpr double kDefaultMinCosine = 0.99;

/// Calibrates, and chooses the layers that keep to `options.int8.min_cosine`. The results go into `options.ranges` and
/// `options.int8`. The report's counts of products are left at 0.
PrecisionReport plan_int8(const graph::Graph& source, Options& options, const std::vector<Sample>& samples);

/// Calibrates other weights for code that was compiled already, and so keeps the plan in `options.int8`. Throws
/// UserError if the weights miss that plan's budget.
PrecisionReport follow_int8_plan(const graph::Graph& source, Options& options, const std::vector<Sample>& samples);

/// Compares each output with that of f32, in the sample where it is worst.
std::vector<OutputError> measure_error(const graph::Graph& source, const Options& options,
                                       const std::vector<Sample>& samples);

}  // namespace planish::compiler
