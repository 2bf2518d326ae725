#pragma once

#include <functional>
#include <optional>

#include "io/tensors/pickle.h"
#include "io/tensors/tensor_file.h"

// What the objects in a PyTorch checkpoint's pickle mean, whichever container holds it.
namespace planish::io::torch {

/// The pickle's reference to a block of elements that is stored outside it.
struct StorageRef {
  std::string key;
  ElementType dtype;
  std::int64_t offset = 0;  ///< In elements. Only the oldest files have storages that are views.
};

/// Nothing if `value` is not such a reference.
std::optional<StorageRef> as_storage(const Pickle::Value& value, const Place& place);

/// Gives the bytes of the storage with this key, or nothing if the file has none.
using FindStorage = std::function<std::optional<Source>(const std::string& key)>;

/// Adds the tensors of `pickle` to `file`, and its plain numbers and strings to the metadata. Each is named by the
/// keys, list positions and attributes that lead to it, joined with dots.
void collect(const Pickle& pickle, const FindStorage& find_storage, std::endian order, TensorFile& file);

}  // namespace planish::io::torch
