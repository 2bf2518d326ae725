// Planish's own parameter files: a header, the packed weights, and a directory that names them. A library's runtime
// reads only the first two. docs/compatibility.md has the format.
#pragma once

#include "io/tensors/tensor_file.h"

namespace planish::io {

inline constexpr std::uint64_t kDirectoryVersion = 2;

/// A file without a directory is presented as one tensor of bytes under this name, with its header.
inline const std::string kWholeParameterFile = "packed";

/// The bytes that end a parameter file whose directory is the JSON `directory`.
std::string directory_trailer(std::string_view directory, std::uint64_t version);

/// The tensors that `directory` finds in `packed`, which starts with a parameter file's header.
TensorFile read_packed_weights(const Source& packed, std::string_view directory);

}  // namespace planish::io
