#pragma once

#include <string>

#include "io/hub/hub.h"

namespace planish::io {

/// Fetches what must lie beside `file` of `repo` for it to be read: the other parts of a split GGUF file, or an ONNX
/// model's external data. `path` is where the file itself was fetched to.
void fetch_parts_from_hub(HubRepository& repo, const std::string& file, const std::string& path);

}  // namespace planish::io
