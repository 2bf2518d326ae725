// Moving whole rows of tensors, which works on every type, since a row is whole blocks. A vector's rows are its
// elements.
#pragma once

#include "io/tensors/lazy_tensor.h"
#include "io/tensors/settings.h"

namespace planish::importer::models {

/// The rows of `tensor` that `order` names.
io::LazyTensor with_rows(const io::LazyTensor& tensor, Extents order);
/// The rows of each part in turn. The parts have one type, and rows of one length.
io::LazyTensor stacked(const std::vector<io::LazyTensor>& parts);
/// `matrix` must not be quantised.
io::LazyTensor transposed(const io::LazyTensor& matrix);

/// Loads a copy, so that no page of the file stays resident.
HostTensor read_through(const io::LazyTensor& tensor);

Extents row_range(std::int64_t first, std::int64_t count);
/// Among `rows`, puts the first `rotated` of each head in the order 0, 2, 4... 1, 3, 5...
Extents interleaved_to_halves(std::int64_t rows, std::int64_t head_length, std::int64_t rotated);

/// A `CheckpointFormat::to_gguf` for the families whose GGUF files interleave RoPE's pairs in attn_q and attn_k, where
/// transformers has them as the halves of a head.
io::LazyTensor interleave_pairs(const io::LazyTensor& tensor, const io::Settings& keys);
/// A `CheckpointFormat::to_gguf` for an attn_qkv that has the queries, key and value of each GQA group in turn. GGUF
/// has all queries, then all keys, then all values.
io::LazyTensor ungroup_heads(const io::LazyTensor& tensor, const io::Settings& keys);

}  // namespace planish::importer::models
