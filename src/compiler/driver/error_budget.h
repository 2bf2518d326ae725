// Chooses the layers that int8 narrows, so that each output keeps a cosine with that of f32. Wherever `samples` is
// empty, generated inputs take their place.
#pragma once

#include "compiler/driver/options.h"
#include "compiler/driver/samples.h"
#include "planish/model.h"

namespace planish::compiler {

constexpr double kDefaultMinCosine = 0.99;

/// Sets the `ranges` and the `int8` plan of the options, of which only `min_cosine` is given. Returns all of the report
/// but its counts of products.
PrecisionReport plan_int8(const graph::Graph& source, Options& options, const std::vector<Sample>& samples);

/// The same for other weights in code that exists, so the plan stays as it is. Throws UserError if they miss its
/// budget.
PrecisionReport follow_int8_plan(const graph::Graph& source, Options& options, const std::vector<Sample>& samples);

/// Each output against the same in f32, in the sample where it is worst.
std::vector<OutputError> measure_error(const graph::Graph& source, const Options& options,
                                       const std::vector<Sample>& samples);

}  // namespace planish::compiler
