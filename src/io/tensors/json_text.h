#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "io/error.h"

namespace planish::io {

/// Quotes `text` as a JSON string. A byte that is not UTF-8 is spelt `\xNN` inside it.
std::string json_string(std::string_view text);

/// Throws if `text` is past the limits on size, nesting, keys or values. Nothing is built, and any text will do.
void check_json_limits(std::string_view text, const Place& place);

/// Parses a JSON object from an untrusted file, within those limits.
nlohmann::json parse_json_object(std::string_view text, const Place& place);

/// The keys of a text that `parse_json_object` has accepted, in order and with repeats. The parsed object loses both.
std::vector<std::string> keys_as_written(std::string_view object);

}  // namespace planish::io
