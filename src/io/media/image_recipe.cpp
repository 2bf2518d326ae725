#include "io/media/image_recipe.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace planish::io {
namespace {

template <class Enum>
Enum enum_named(const auto& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw UserError("only a newer Planish prepares pictures by '{}'; upgrade this one", name);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

void ImageRecipe::check() const {
  if (!std::isnormal(crop_fraction) || crop_fraction < 0 || crop_fraction > 1)
    throw UserError("the crop fraction is {}, but must be above 0 and at most 1", crop_fraction);
  if (!std::ranges::all_of(std, [](float each) { return std::isnormal(each); }))
    throw UserError("a colour's standard deviation must be finite, and must not be 0");
  if (!std::ranges::all_of(mean, [](float each) { return std::isfinite(each); }))
    throw UserError("a colour's mean must be finite");
  for (const std::int64_t side : {size[0], size[1], crop[0], crop[1], padded[0], padded[1], multiple - 1}) {
    if (side < 0 || side > kLongestImageSide)
      throw UserError("a picture's side is to be {}, but must be at most {}", side, kLongestImageSide);
  }
}

nlohmann::json recipe_as_json(const ImageRecipe& recipe) {
  return {{"crop_fraction", recipe.crop_fraction},
          {"interpolation", kInterpolationNames.at(static_cast<int>(recipe.interpolation))},
          {"mean", recipe.mean},
          {"std", recipe.std},
          {"scale", recipe.scale},
          {"fit", kFitNames.at(static_cast<int>(recipe.fit))},
          {"size", recipe.size},
          {"multiple", recipe.multiple},
          {"crop", recipe.crop},
          {"padded", recipe.padded},
          {"bgr", recipe.is_bgr},
          {"on_white", recipe.is_on_white}};
}

ImageRecipe recipe_from_json(const nlohmann::json& object) try {
  nlohmann::json all = recipe_as_json({});
  all.update(object);
  return {.crop_fraction = all.at("crop_fraction"),
          .interpolation = enum_named<Interpolation>(kInterpolationNames, all.at("interpolation")),
          .mean = all.at("mean"),
          .std = all.at("std"),
          .scale = all.at("scale"),
          .fit = enum_named<ImageFit>(kFitNames, all.at("fit")),
          .size = all.at("size"),
          .multiple = all.at("multiple"),
          .crop = all.at("crop"),
          .padded = all.at("padded"),
          .is_bgr = all.at("bgr"),
          .is_on_white = all.at("on_white")};
} catch (const nlohmann::json::exception& error) {
  throw UserError("the library's recipe for pictures is damaged: {}", error.what());
}

}  // namespace planish::io
