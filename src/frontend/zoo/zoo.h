// Models that are built in. Their weights have the names that torchvision and timm give them.
#pragma once

#include "formats/tensor_file.h"
#include "frontend/input_shapes.h"

namespace planish::frontend::zoo {

inline const std::string kInputName = "data";

const std::vector<std::string>& names();

/// Without `weights`, each tensor is drawn from a seed made of its name.
graph::GraphPtr build(const std::string& name, const formats::TensorFile* weights, const InputShapes& shapes);

}  // namespace planish::frontend::zoo
