// The steps around `import_tensors` that a quantised folder needs, and the way from there to a GGUF file.
#pragma once

#include "import/models/hugging_face_config.h"
#include "import/models/names.h"
#include "import/models/quantized/folder.h"

namespace planish::importer::models {

/// As `import_tensors`, which gets each matrix as the family's checkpoints have it. The scales and the orders of
/// columns then become tensors beside GGUF's matrices.
TensorNames import_folder_weights(const FolderWeights& weights, const ExpectedTensors& expected, io::TensorFile& model);

/// Gives each affine tensor a type of GGUF's, if one has exactly its values.
io::TensorFile with_gguf_blocks(const io::TensorFile& model);

}  // namespace planish::importer::models
