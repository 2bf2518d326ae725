#pragma once

#include "io/tensors/lazy_tensor.h"

namespace planish::importer::models {

/// A tensor that is made whole each time that it is read. `fill` gets one of its type and shape, uninitialised.
inline io::LazyTensor computed(const std::string& name, ElementType dtype, const Extents& shape,
                               std::function<void(HostTensor& result)> fill) {
  return {io::Place{"", name}, dtype, shape, [=, fill = std::move(fill)](const io::Sink& sink) {
            HostTensor result(dtype, shape);
            fill(result);
            sink(result.buffer().bytes());
          }};
}

/// In f32.
inline io::LazyTensor filled(const std::string& name, const Extents& shape, float value) {
  return computed(name, ElementType::f32, shape,
                  [value](HostTensor& result) { std::ranges::fill(result.mutable_values<float>(), value); });
}

}  // namespace planish::importer::models
