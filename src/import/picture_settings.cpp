#include "import/picture_settings.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "import/models/importers.h"
#include "import/timm.h"

namespace planish::importer {
namespace {

using Labels = std::map<std::string, std::string>;

/// The key holds a list, or an object by the numbers of the classes.
Labels labels_under(io::JsonFields& settings, const std::string& key) {
  const nlohmann::json* names = settings.find(key);
  if (!names) return {};
  if (!names->is_structured()) settings.refuse(key, "a list or an object");
  Labels labels;
  for (const auto& [number, name] : names->items())
    labels[number] = name.is_string() ? name.get<std::string>() : name.dump();
  return labels;
}

Labels read_labels(io::JsonFields config) {
  if (!is_timm_config(config)) return labels_under(config, "id2label");
  io::JsonFields trained = pretrained_settings(config);
  const auto under = [&](const std::string& key) { return labels_under(config.has(key) ? config : trained, key); };
  Labels labels = under("label_names");
  if (labels.empty()) labels = under(config.has("id2label") ? "id2label" : "labels");
  const Labels descriptions = under("label_descriptions");
  for (auto& [number, name] : labels) {
    if (descriptions.contains(name)) name = descriptions.at(name);
  }
  return labels;
}

/// transformers prefers the settings inside processor_config.json to those in a file of their own.
std::optional<io::JsonFields> find_image_processor(const Repository& repository, const std::string& folder) {
  io::JsonFields processor = read_settings(repository(folder + "processor_config.json"));
  if (processor.has("image_processor")) return processor.object("image_processor");
  const std::optional<std::string> path = repository(folder + "preprocessor_config.json");
  return path ? std::optional(read_settings(path)) : std::nullopt;
}

}  // namespace

io::JsonFields read_settings(const std::optional<std::string>& path) {
  return io::JsonFields::of(models::read_json(path), path.value_or(""));
}

std::array<float, 3> read_colours(io::JsonFields& settings, const std::string& key) {
  const nlohmann::json value = settings.has(key) ? *settings.find(key) : nlohmann::json();
  const nlohmann::json list = value.is_array() ? value : nlohmann::json::array({value});
  const auto fits = [](const nlohmann::json& each) {
    return each.is_number() && std::abs(each.get<double>()) <= FLT_MAX;
  };
  if ((list.size() != 1 && list.size() != 3) || !std::ranges::all_of(list, fits))
    settings.refuse(key, "one number, or one for each of red, green and blue");
  return {list.front(), list[list.size() / 2], list.back()};
}

PictureSettings read_picture_settings(const Repository& repository, const std::vector<std::string>& folders) try {
  std::optional<std::string> config_path;
  for (const std::string& folder : folders) {
    if (!config_path) config_path = repository(folder + "config.json");
  }
  const io::JsonFields config = read_settings(config_path);
  PictureSettings settings{.labels = read_labels(config)};
  if (is_timm_config(config)) {
    settings.recipe = read_timm_recipe(config);
    return settings;
  }
  for (const std::string& folder : folders) {
    if (std::optional<io::JsonFields> processor = find_image_processor(repository, folder)) {
      settings.recipe = read_image_processor(std::move(*processor), config);
      break;
    }
  }
  return settings;
} catch (const Error& error) {
  return {.refusal = error.what()};
}

}  // namespace planish::importer
