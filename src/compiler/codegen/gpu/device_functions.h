// The functions that a kernel's source may call beyond its language's own. Most stand for one instruction.
#pragma once

#include <string>

#include "base/device_kind.h"

namespace planish::codegen {

/// Throws InternalError if the language of `kind` has no such function.
std::string define_device_function(const std::string& name, DeviceKind kind);

}  // namespace planish::codegen
