// ELF notes of the objects that this process has loaded.
#pragma once

#include <string>
#include <vector>

#include "planish/abi.h"

namespace planish::run {

/// The models and functions that were built as system libraries, in the order of loading.
std::vector<const planish_api*> system_libraries();

/// The build ID of the program or library that holds `address`. Empty if it has none.
std::string build_id(const void* address);

}  // namespace planish::run
