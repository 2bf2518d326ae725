#pragma once

#include <nlohmann/json_fwd.hpp>

#include "io/tensors/tensor_file.h"

namespace planish::cli {

/// Prints a JSON object with the container, file type, sizes, metadata and tensors, and then the keys of `more`.
void print_tensor_report(const io::TensorFile& file, const nlohmann::ordered_json& more);

/// Prints the same facts as a table, with long metadata cut short.
void print_tensor_table(const io::TensorFile& file);

/// Text from a file, made safe to print on one line of a terminal.
std::string one_line(std::string_view text);

/// Prints the notes of a reader or a conversion on standard error.
void print_notes(const std::vector<std::string>& notes);

}  // namespace planish::cli
