// The config.json that timm writes.
#pragma once

#include "formats/image_recipe.h"
#include "frontend/json_settings.h"
#include "frontend/zoo/zoo.h"

namespace planish::frontend {

bool is_timm_config(const JsonSettings& config);

/// What the configuration changes in a ResNet of the zoo. Throws UserError for an argument that is not built.
zoo::Arguments read_timm_arguments(JsonSettings config);

/// timm's transform for evaluation. Throws UserError for a setting that cannot be followed.
formats::ImageRecipe read_timm_recipe(JsonSettings config);

/// The settings of the trained weights, which the oldest files keep at the top level.
JsonSettings pretrained_settings(JsonSettings& config);

}  // namespace planish::frontend
