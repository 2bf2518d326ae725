#pragma once

#include <nlohmann/json_fwd.hpp>

#include "io/tensors/tensor_file.h"

namespace planish::cli {

/// A JSON object on standard output, with the container, file type, sizes, metadata, tensors and the keys of `more`.
void print_tensor_report(const io::TensorFile& file, const nlohmann::ordered_json& more);

/// The same as a table, with long metadata cut short.
void print_tensor_table(const io::TensorFile& file);

/// Text from a file, made safe to print on one line of a terminal.
std::string one_line(std::string_view text);

/// On standard error.
void print_notes(const std::vector<std::string>& notes);

}  // namespace planish::cli
