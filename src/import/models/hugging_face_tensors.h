// From a checkpoint's tensors to GGUF's.
#pragma once

#include "import/models/hugging_face_config.h"
#include "import/models/names.h"

namespace planish::importer::models {

/// Adds the tensors of `weights` to `model`, which has its keys already, under GGUF's names and in its layouts. Throws
/// FormatError for a tensor that the configuration has no place for, or that it asks for in vain.
TensorNames import_tensors(const io::TensorFile& weights, const ExpectedTensors& expected, io::TensorFile& model);

}  // namespace planish::importer::models
