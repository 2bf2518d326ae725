// The config.json that timm writes.
#pragma once

#include "import/zoo/zoo.h"
#include "io/media/image_recipe.h"
#include "io/tensors/json_fields.h"

namespace planish::importer {

bool is_timm_config(const io::JsonFields& config);

/// What the configuration changes in a ResNet of the zoo. Throws UserError for an argument that is not built.
zoo::ResNetArguments read_timm_arguments(io::JsonFields config);

/// timm's transform for evaluation. Throws UserError for a setting that cannot be followed.
io::ImageRecipe read_timm_recipe(io::JsonFields config);

/// The settings of the trained weights, which the oldest files keep at the top level.
io::JsonFields pretrained_settings(io::JsonFields& config);

}  // namespace planish::importer
