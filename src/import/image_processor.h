#pragma once

#include "io/media/image_recipe.h"
#include "io/tensors/json_fields.h"

namespace planish::importer {

/// What the image processor of transformers does with these settings. `model` is the config.json beside them, whose
/// model type chooses the processor if the settings name none. Throws UserError for a setting that cannot be followed.
io::ImageRecipe read_image_processor(io::JsonFields settings, io::JsonFields model);

}  // namespace planish::importer
