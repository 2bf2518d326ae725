#include "import/timm.h"

#include <nlohmann/json.hpp>

#include "import/picture_settings.h"

namespace planish::importer {
namespace {

/// Top-level keys that other functions read, or that describe the model without changing what timm loads. The last ones
/// are added by transformers when it saves a timm model.
constexpr std::string_view kHarmlessAtTimmsTop =
    "architecture,model_args,num_classes,label_names,label_descriptions,labels,num_features,global_pool,"
    "architectures,model_type,id2label,label2id,num_labels,problem_type,do_pooling,initializer_range,dtype,torch_dtype,"
    "transformers_version,_name_or_path,use_cache";

/// timm uses the `test_` keys only on request.
constexpr std::string_view kHarmlessInPretrainedSettings =
    "url,file,hf_hub_id,hf_hub_filename,source,tag,custom_load,test_input_size,min_input_size,fixed_input_size,"
    "test_crop_pct,label_offset,pool_size,test_pool_size,first_conv,classifier,license,description,origin_url,"
    "paper_name,paper_ids,notes";

constexpr std::string_view kOnlyForTraining = "drop_rate,drop_path_rate,drop_block_rate,zero_init_last";

constexpr std::int64_t kMostClasses = INT32_MAX;

Extents input_size_of(io::JsonFields& trained) {
  trained.add_defaults({{"input_size", {3, 224, 224}}});
  return trained.counts("input_size", 3, io::kLongestImageSide);
}

}  // namespace

bool is_timm_config(const io::JsonFields& config) {
  const bool has_old_form = config.has("architecture") && (config.has("num_classes") || config.has("input_size"));
  return config.has("pretrained_cfg") || has_old_form;
}

io::JsonFields pretrained_settings(io::JsonFields& config) {
  return config.has("pretrained_cfg") ? config.object("pretrained_cfg") : config;
}

zoo::ResNetArguments read_timm_arguments(io::JsonFields config) {
  constexpr std::int64_t kMostBlocks = 256;
  io::JsonFields trained = pretrained_settings(config);
  io::JsonFields given = config.has("model_args") ? config.object("model_args") : read_settings({});
  trained.require({{"label_offset", 0}});
  zoo::ResNetArguments arguments{.input_size = input_size_of(trained)};
  if (given.has("in_chans")) arguments.input_size[0] = given.count("in_chans", 1, io::kLongestImageSide);
  for (io::JsonFields* settings : {&trained, &config, &given}) {
    if (settings->has("num_classes")) arguments.classes = settings->count("num_classes", 0, kMostClasses);
  }
  if (given.has("layers")) arguments.blocks = given.counts("layers", 4, kMostBlocks);
  if (given.has("channels")) arguments.widths = given.counts("channels", 4, io::kLongestImageSide);
  arguments.pooling = static_cast<zoo::Pooling>(given.choice("global_pool", zoo::kPoolingNames, "avg"));
  arguments.activation = static_cast<zoo::ResNetActivation>(given.choice("act_layer", zoo::kActivationNames, "relu"));
  given.require({{"output_stride", 32},
                 {"cardinality", 1},
                 {"base_width", 64},
                 {"stem_width", 64},
                 {"stem_type", ""},
                 {"replace_stem_pool", false},
                 {"block_reduce_first", 1},
                 {"down_kernel_size", 1},
                 {"avg_down", false},
                 {"features_only", false},
                 {"norm_layer", "batchnorm2d"},
                 {"block_args", nlohmann::json::object()}});
  given.finish(kOnlyForTraining);
  return arguments;
}

io::ImageRecipe read_timm_recipe(io::JsonFields config) {
  io::JsonFields trained = pretrained_settings(config);
  io::ImageRecipe recipe;
  const Extents input_size = input_size_of(trained);
  recipe.size = {input_size[1], input_size[2]};
  // timm takes a zero for an absent value.
  if (const double fraction = trained.number("crop_pct", 0); fraction != 0) recipe.crop_fraction = fraction;
  if (recipe.crop_fraction < 0 || recipe.crop_fraction > 1) trained.refuse("crop_pct", "a number from 0 to 1");
  constexpr std::size_t kCropModes = 3;
  recipe.fit =
      static_cast<io::ImageFit>(trained.choice("crop_mode", std::span(io::kFitNames).first(kCropModes), "center"));
  recipe.interpolation =
      static_cast<io::Interpolation>(trained.choice("interpolation", io::kInterpolationNames, "bicubic"));
  if (trained.has("mean")) recipe.mean = read_colours(trained, "mean");
  if (trained.has("std")) recipe.std = read_colours(trained, "std");
  trained.finish(fmt::format("{},{}", kHarmlessAtTimmsTop, kHarmlessInPretrainedSettings));
  if (config.has("pretrained_cfg")) config.finish(kHarmlessAtTimmsTop);
  return recipe;
}

}  // namespace planish::importer
