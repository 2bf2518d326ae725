// Moving whole rows of tensors, which works on every type, since a row is whole blocks. A vector's rows are its
// elements.
#pragma once

#include "io/tensors/lazy_tensor.h"

namespace planish::importer::models {

/// The rows of `tensor` that `order` names.
io::LazyTensor with_rows(const io::LazyTensor& tensor, Extents order);
/// One under another. They have one type, and rows of one length.
io::LazyTensor stacked(const std::vector<io::LazyTensor>& parts);
/// Of a matrix that is not quantised.
io::LazyTensor transposed(const io::LazyTensor& matrix);

/// A copy, so that no page of the file stays resident.
Tensor read_through(const io::LazyTensor& tensor);

Extents row_range(std::int64_t first, std::int64_t count);
/// Among `rows`, puts the first `turned` of each head in the order 0, 2, 4... 1, 3, 5...
Extents neighbours_to_halves(std::int64_t rows, std::int64_t head_length, std::int64_t turned);
/// From the queries, key and value of each key head in turn, to all queries, all keys and all values.
Extents ungrouped_heads(std::int64_t heads, std::int64_t key_heads, std::int64_t head_length);

}  // namespace planish::importer::models
