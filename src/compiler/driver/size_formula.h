// Sizes as JSON, for whoever reads a library's description. A formula is a number, the name of a free size, or a list
// of an operator and its operands: "+" and "*" with any number, "/" (which rounds down), "min" and "max" with two, and
// "select", which gives its second operand where its first is not negative, and otherwise its third.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "base/dim.h"

namespace planish::compiler {

nlohmann::ordered_json write_formula(const Dim& size);

/// Gives nothing if the formula has a size that is not among `sizes`, or an operator that this release lacks.
std::optional<double> evaluate_formula(const nlohmann::ordered_json& formula, const SizeValues& sizes);

}  // namespace planish::compiler
