// The config.json that timm writes.
#pragma once

#include "import/json_settings.h"
#include "import/zoo/zoo.h"
#include "io/media/image_recipe.h"

namespace planish::importer {

bool is_timm_config(const JsonSettings& config);

/// What the configuration changes in a ResNet of the zoo. Throws UserError for an argument that is not built.
zoo::Arguments read_timm_arguments(JsonSettings config);

/// timm's transform for evaluation. Throws UserError for a setting that cannot be followed.
io::ImageRecipe read_timm_recipe(JsonSettings config);

/// The settings of the trained weights, which the oldest files keep at the top level.
JsonSettings pretrained_settings(JsonSettings& config);

}  // namespace planish::importer
