#pragma once

#include "compiler/driver/device_code.h"
#include "compiler/driver/options.h"
#include "compiler/driver/parameters.h"

namespace planish::compiler {

/// Defined by the object that holds the data.
inline std::string parameters_symbol(const Options& options) { return "planish_parameters_" + options.name; }
inline std::string description_symbol(const Options& options) { return "planish_description_" + options.name; }
inline std::string attachment_symbol(const Options& options) { return "planish_attachment_" + options.name; }

inline const std::string kCreateModelFunction = "model_create";

/// Adds the library's planish_api, with the planish_model_info and planish_program behind it, and exports it.
void add_descriptor(loop::IrModule& module, const EntryBodies& bodies, const Parameters& parameters,
                    const DeviceCode& device, const Options& options);

}  // namespace planish::compiler
