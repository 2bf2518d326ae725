#pragma once

#include <map>

#include "import/model_source.h"
#include "io/media/image_recipe.h"
#include "io/tensors/json_fields.h"

namespace planish::importer {

/// What a model's own files say about the pictures that it takes.
struct PictureSettings {
  io::ImageRecipe recipe;
  std::map<std::string, std::string> labels;  ///< By the number of the class, as text.
  /// Why the files cannot be followed, if so. A refusal is an error only when the model is given a picture.
  std::string refusal;
};

/// The JSON object in a file. Without a path, the object is empty.
io::JsonFields read_settings(const std::optional<std::string>& path);

/// One number for each of red, green and blue, from a key that holds three or one for all.
std::array<float, 3> read_colours(io::JsonFields& settings, const std::string& key);

/// What the image processor of transformers does with these settings. `model` is the config.json beside them, whose
/// model type chooses the processor if the settings name none. Throws UserError for a setting that cannot be followed.
io::ImageRecipe read_image_processor(io::JsonFields settings, io::JsonFields model);

/// Reads the settings in the first of `folders` that has any. Each is empty or ends in a slash.
PictureSettings read_picture_settings(const Repository& repository, const std::vector<std::string>& folders);

}  // namespace planish::importer
