// What an adapter does to a model, under GGUF's names.
#pragma once

#include "import/models/adapters/peft.h"

namespace planish::importer::models {

/// Each returns `base` with the adapter's terms and tensors. Each throws FormatError, naming the adapter, for a tensor
/// that the model has no place for.
io::TensorFile with_peft_adapter(const io::TensorFile& base, const PeftAdapter& adapter, const std::string& name);
io::TensorFile with_gguf_adapter(const io::TensorFile& base, const io::TensorFile& adapter);

}  // namespace planish::importer::models
