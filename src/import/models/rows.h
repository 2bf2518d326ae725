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
/// The same rows of each expert of `stack`, [experts, rows, ...]. Only one expert is held at a time.
io::LazyTensor with_expert_rows(const io::LazyTensor& stack, const Extents& order);
/// Each row of `matrix` is cut into as many equal runs as `order` has entries, and these are put in that order. The
/// result is f32 if the runs are not whole blocks.
io::LazyTensor with_column_runs(const io::LazyTensor& matrix, const Extents& order);
/// Swaps the last two axes of a matrix, or of a stack of them. It must not be quantised.
io::LazyTensor transposed(const io::LazyTensor& matrices);
/// The same bytes in another shape.
io::LazyTensor reshaped(const io::LazyTensor& tensor, Extents shape);
/// `function` of each element, in f32.
io::LazyTensor mapped(const io::LazyTensor& tensor, float (*function)(float));
/// `tensor` under another stem in the same layer: "blk.0.ffn_up.bias" from "blk.0.ffn_gate_up.bias".
io::LazyTensor with_stem(const io::LazyTensor& tensor, const std::string& stem);

/// Loads a copy, so that no page of the file stays resident.
HostTensor read_through(const io::LazyTensor& tensor);

Extents row_range(std::int64_t first, std::int64_t count, std::int64_t step = 1);
/// Of `groups` groups of `period` rows, the `count` rows of each from its `first`.
Extents rows_of_groups(std::int64_t groups, std::int64_t period, std::int64_t first, std::int64_t count);
/// Among `rows`, puts the first `rotated` of each head in the order 0, 2, 4... 1, 3, 5...
Extents interleaved_to_halves(std::int64_t rows, std::int64_t head_length, std::int64_t rotated);

/// A `CheckpointFormat::to_gguf` for the families whose GGUF files interleave RoPE's pairs in attn_q and attn_k, where
/// transformers has them as the halves of a head.
io::LazyTensor interleave_pairs(const io::LazyTensor& tensor, const io::Settings& keys);
/// A `CheckpointFormat::to_gguf` for an attn_qkv that has the queries, key and value of each GQA group in turn. GGUF
/// has all queries, then all keys, then all values.
io::LazyTensor ungroup_heads(const io::LazyTensor& tensor, const io::Settings& keys);

/// A `CheckpointFormat::to_gguf` for the taps of a convolution, which are [channels, 1, width] in PyTorch, [channels,
/// width, 1] in MLX and [channels, width] in GGUF.
io::LazyTensor flatten_taps(const io::LazyTensor& tensor, const io::Settings& keys);
/// A `CheckpointFormat::split` for ffn_gate_up and ffn_gate_up_exps, whose first half of rows is the gate.
std::vector<io::LazyTensor> split_gates(const io::LazyTensor& tensor, const io::Settings& keys);

}  // namespace planish::importer::models
