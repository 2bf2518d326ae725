#pragma once

#include "import/models/names.h"

namespace planish::importer::models {

/// Most checkpoints, and GGUF files from before April 2024, have a matrix for each expert: "blk.0.ffn_up.7.weight".
/// Returns `model` with one lazy stack, "blk.0.ffn_up_exps.weight", in the place of each such set. Throws FormatError
/// for a matrix that is missing, or whose shape differs from the first expert's.
io::TensorFile with_stacked_experts(const io::TensorFile& model, TensorNames& names);

}  // namespace planish::importer::models
