#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "io/error.h"

namespace planish::io {

/// Quotes `text` as a JSON string. A byte that is not UTF-8 is spelt `\xNN` inside it.
std::string json_string(std::string_view text);

/// Throws if `text` is past the limits on size, nesting, keys or values. It builds nothing, and need not be JSON.
void check_json_limits(std::string_view text, const Place& place);

/// Parses a JSON object from an untrusted file, within those limits.
/// `keys` receives its keys as written, in order and with repeats, both of which the parsed object loses.
nlohmann::json parse_json_object(std::string_view text, const Place& place, std::vector<std::string>& keys);

}  // namespace planish::io
