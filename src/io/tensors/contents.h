// A tensor file's contents in the form that the public loaders, in C++ and in C, give them.
#pragma once

#include "io/tensors/tensor_file.h"
#include "planish/file_header.h"

namespace planish::io {

HeaderValues metadata_of(const TensorFile& file);
/// Empty unless the file has GGUF's key for it, as the older GGML containers do too once they are read.
std::string architecture_of(const TensorFile& file);
/// The keys under the architecture's name, or an adapter's under "adapter.lora", without that prefix.
HeaderValues hyperparameters_of(const TensorFile& file);
/// Throws Cause::malformed if the tokens are not strings, or there is not one score for each.
std::vector<VocabularyEntry> vocabulary_of(const TensorFile& file);

/// The type that arrays hold these elements in: f32 for blocks and for floats of 8 bits or fewer, c64 for c128, and
/// otherwise `stored` itself.
ElementType value_type(ElementType stored);
/// The tensor in its value type.
LazyTensor as_values(const LazyTensor& tensor, const std::string& file);

/// The type and shape of the array that holds a tensor's bytes as they are. For a type that arrays lack, that is u8
/// with each row's bytes along the last axis.
std::pair<ElementType, Extents> array_form(const LazyTensor& tensor);

}  // namespace planish::io
