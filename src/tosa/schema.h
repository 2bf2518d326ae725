#pragma once

#include "tosa/config.h"

namespace planish::tosa {

/// Checks a desc.json, or just its "data_gen" object, against schema.json. Throws UserError with each JSON path at
/// fault.
void validate_description(const Config& description);
void validate_data_gen(const Config& data_gen);

}  // namespace planish::tosa
