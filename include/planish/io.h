// Saving and loading lazy arrays.
#pragma once

#include <functional>

#include "planish/array.h"
#include "planish/format_error.h"
#include "planish/module.h"

#pragma GCC visibility push(default)
namespace planish {

using NamedArrays = std::map<std::string, array>;
using MetadataValue = std::variant<std::string, std::vector<std::string>, array>;
using Metadata = std::map<std::string, MetadataValue>;

struct ArrayFile {
  NamedArrays arrays;  ///< The one array of an npy file is "arr_0".
  Metadata metadata;
  std::string format;  ///< "npy", "npz", "safetensors", "gguf"...
};

/// Reads the header of any tensor file. Each array is read when it is evaluated.
/// Quantised and 8-bit floats become float32, and complex128 becomes complex64.
ArrayFile load_file(const File& file);
/// The array of a file that holds just one.
array load(const File& file);

/// Where to save: a path, which gets the format's extension if it lacks it, or a function that takes the bytes in
/// pieces.
using Destination = std::variant<std::filesystem::path, std::function<void(std::span<const std::byte>)>>;
Destination to_stream(std::ostream& stream);

// A file appears whole or not at all. It may replace the file that the arrays come from, even before they are read.
void save(const Destination& file, const array& x);
void savez(const Destination& file, const NamedArrays& arrays);
void savez_compressed(const Destination& file, const NamedArrays& arrays);
/// The metadata must be strings.
void save_safetensors(const Destination& file, const NamedArrays& arrays, const Metadata& metadata = {});
/// An array in the metadata has rank 0 or 1, is not empty, and is not float16, bfloat16 or complex.
void save_gguf(const Destination& file, const NamedArrays& arrays, const Metadata& metadata = {});
void save_tvm_params(const Destination& file, const NamedArrays& arrays);

}  // namespace planish
#pragma GCC visibility pop
