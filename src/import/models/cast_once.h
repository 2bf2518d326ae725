#pragma once

#include "io/tensors/lazy_tensor.h"

namespace planish::importer::models {

/// Gives the same elements as `io::cast`, but computes them on all cores at the first read, and keeps them for as long
/// as a copy of the result lives. Quantising is slow, and a matrix that is tied, or cut into parts, is read repeatedly.
io::LazyTensor cast_once(const io::LazyTensor& tensor, ElementType dtype, const std::string& file);

}  // namespace planish::importer::models
