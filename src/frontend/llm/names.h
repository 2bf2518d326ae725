#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace planish::frontend::llm {

/// GGUF's name for a tensor that transformers or a file older than GGUF calls `name`, if it is one that we know.
std::optional<std::string> gguf_name(std::string_view architecture, std::string name);

/// Masks and tables that checkpoints hold, although they follow from the configuration.
bool is_derived_buffer(std::string_view name);

}  // namespace planish::frontend::llm
