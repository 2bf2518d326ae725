#pragma once

#include "formats/image_recipe.h"
#include "frontend/json_settings.h"

namespace planish::frontend {

/// What the image processor of transformers does with these settings. `model` is the config.json beside them, whose
/// model type chooses the processor if the settings name none. Throws UserError for a setting that cannot be followed.
formats::ImageRecipe read_image_processor(JsonSettings settings, JsonSettings model);

}  // namespace planish::frontend
