#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/tensor.h"
#include "io/media/image_recipe.h"

namespace planish::io {

/// Recognises a picture by its first bytes. Well-known kinds that load_image cannot decode count too,
/// so that the user gets its advice.
bool is_image(std::span<const std::byte> bytes);

/// Reads a JPEG, PNG, BMP or GIF file as f32[3,H,W], turned upright and prepared by the recipe. Grey becomes three
/// equal channels. `height` and `width` are the model's, or 0 where those are free. Only timm's modes crop to them, so
/// the result may have another size.
HostTensor load_image(const std::string& path, std::int64_t height, std::int64_t width, const ImageRecipe& recipe = {});

}  // namespace planish::io
