#pragma once

#include "import/json_settings.h"
#include "io/media/image_recipe.h"

namespace planish::importer {

/// What the image processor of transformers does with these settings. `model` is the config.json beside them, whose
/// model type chooses the processor if the settings name none. Throws UserError for a setting that cannot be followed.
io::ImageRecipe read_image_processor(JsonSettings settings, JsonSettings model);

}  // namespace planish::importer
