// Models that are built in. Their weights have the names that torchvision and timm give them.
#pragma once

#include <array>

#include "import/input_shapes.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::zoo {

inline const std::string kInputName = "data";

const std::vector<std::string>& names();

enum class Pooling : std::uint8_t { average, max, mean_of_both };
inline constexpr auto kPoolingNames = std::to_array<std::string_view>({"avg", "max", "avgmax"});

enum class ResNetActivation : std::uint8_t { relu, leaky_relu, gelu, silu, swish };
inline constexpr auto kActivationNames =
    std::to_array<std::string_view>({"relu", "leaky_relu", "gelu", "silu", "swish"});

/// What timm lets a configuration change.
struct ResNetArguments {
  Extents input_size = {3, 224, 224};
  /// By default, as many as the weights have. With 0, the output is the pooled features.
  std::optional<std::int64_t> classes;
  Extents blocks;  ///< In each of the four stages. Empty for those of the architecture.
  Extents widths = {64, 128, 256, 512};
  Pooling pooling = Pooling::average;
  ResNetActivation activation = ResNetActivation::relu;
};

/// Without `weights`, each tensor is drawn from a seed made of its name.
graph::GraphPtr build(const std::string& name, const io::TensorFile* weights, const InputShapes& shapes,
                      const ResNetArguments& arguments = {});

}  // namespace planish::importer::zoo
