#pragma once

#include <nlohmann/json.hpp>

namespace planish::cli {

/// Reports keep their keys in the order written.
using Json = nlohmann::ordered_json;

}  // namespace planish::cli
