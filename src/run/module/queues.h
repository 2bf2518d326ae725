// One queue for each device, which all of the process's device arrays use.
#pragma once

#include <functional>
#include <string>

#include "runtime/gpu/driver.h"

namespace planish {

/// Both functions throw UserError for a device that is no GPU.
planish_device parse_device(std::string_view name);
std::string name_of(planish_device device);

/// Calls `use` with the queue to itself, and waits for what that enqueued. Throws UserError if either fails.
void with_queue(planish_device device, const std::function<planish_status(planish_queue&)>& use);

}  // namespace planish
