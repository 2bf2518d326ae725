#pragma once

#include <optional>

#include "io/tensors/formats.h"

namespace planish::io {

/// Casts between any two types, quantised ones included, as the elements are read. `file` is for messages.
/// Reading throws at a number that is too large for the new type.
LazyTensor cast(LazyTensor tensor, ElementType dtype, const std::string& file = {});

struct Conversion {
  /// For the float and quantised tensors that are not being quantised. Other tensors keep their type.
  std::optional<ElementType> float_type;
  /// For float and quantised matrices whose rows are whole blocks. Vectors are left alone, as norms and biases are
  /// small and sensitive, unless the file has no matrix.
  std::optional<ElementType> quantized_type;
};

/// Applies `conversion`, then gives each type that `format` cannot hold the nearest one that it can. That keeps every
/// value, except that the f32 scales of old quantised blocks become f16 in GGUF. The result's notes say what changed.
TensorFile convert_for(Format format, const TensorFile& file, const Conversion& conversion = {});

}  // namespace planish::io
