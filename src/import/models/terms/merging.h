#pragma once

#include <set>

#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

/// In f32: the matrix of this name, such as "blk.0.attn_q", with its ".scale" and its terms in it.
io::LazyTensor merged_matrix(const io::TensorFile& model, const std::string& matrix);

/// `model` with a `merged_matrix` in the place of each of `matrices`.
io::TensorFile with_merged_matrices(const io::TensorFile& model, const std::set<std::string>& matrices);
/// The same for each matrix that has terms, with a note that says so.
io::TensorFile with_merged_terms(const io::TensorFile& model);

/// The stems of the matrices that the graph gives no terms. They are small, and run in f32 or are tables.
inline constexpr std::string_view kMatricesWithoutTerms = "ffn_gate_inp* position_embd";

}  // namespace planish::importer::models
