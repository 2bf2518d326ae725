// The image processors of transformers, from preprocessor_config.json.
#include <cmath>
#include <concepts>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "import/models/importers.h"
#include "import/picture_settings.h"

namespace planish::importer {
namespace {

using io::ImageFit;
using io::ImageRecipe;
using io::ImageSize;
using io::kLongestImageSide;

/// The processors that depart from the usual steps: resize, crop, rescale, normalise and pad.
enum class ProcessorFamily : std::uint8_t {
  usual,
  clip,
  beit,
  segformer,
  convnext,
  levit,
  poolformer,
  efficientnet,
  mobilevit,
  dpt,
  detr,
  yolos,
  rt_detr,
};

using enum ProcessorFamily;

struct Colours {
  std::array<double, 3> mean;
  std::array<double, 3> deviation;
};

constexpr Colours kHalves{{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
constexpr Colours kImageNet{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
constexpr Colours kOpenAi{{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

struct Processor {
  std::string_view name;
  std::string_view model_types;
  ProcessorFamily steps;
  Colours colours;
  int resample;
  bool is_square;             ///< A `size` of one number gives both sides, and not the shortest edge.
  std::string_view defaults;  ///< The members of a JSON object.
};

constexpr std::string_view kClipDefaults =
    R"("size": 224, "do_center_crop": true, "crop_size": 224, "do_convert_rgb": true)";
constexpr std::string_view kMobileNetDefaults = R"("size": 256, "do_center_crop": true, "crop_size": 224)";
constexpr std::string_view kDetrDefaults = R"("size": {"shortest_edge": 800, "longest_edge": 1333})";

// clang-format off
constexpr auto kProcessors = std::to_array<Processor>({
  {"Beit", "beit,data2vec-vision", beit, kHalves, 3, true, R"("size": 224, "crop_size": 224)"},
  {"Bit", "bit,dinov2,focalnet,hiera,pixio", usual, kOpenAi, 3, false, kClipDefaults},
  {"Blip", "blip,blip-2,instructblip", usual, kOpenAi, 3, true, R"("size": 384, "do_convert_rgb": true)"},
  {"ChineseCLIP", "chinese_clip", usual, kOpenAi, 3, false, kClipDefaults},
  {"CLIP", "clip,aimv2,altclip,git,groupvit,metaclip_2,mlcd", clip, kOpenAi, 3, false, kClipDefaults},
  {"ConditionalDetr", "conditional_detr", detr, kImageNet, 2, false, kDetrDefaults},
  {"ConvNext", "convnext,convnextv2,cvt,regnet,resnet", convnext, kHalves, 3, false,
   R"("size": 384, "crop_pct": 0.875)"},
  {"DeformableDetr", "deformable_detr,lw_detr", detr, kImageNet, 2, false, kDetrDefaults},
  {"DeiT", "deit", usual, kHalves, 3, true, R"("size": 256, "do_center_crop": true, "crop_size": 224)"},
  {"Detr", "detr,table-transformer", detr, kImageNet, 2, false, kDetrDefaults},
  {"DPT", "dpt,depth_anything", dpt, kHalves, 3, true, R"("size": 384, "ensure_multiple_of": 1)"},
  {"EfficientNet", "efficientnet,align", efficientnet, kHalves, 3, true,
   R"("size": 346, "crop_size": 289, "include_top": true)"},
  {"Levit", "levit", levit, kImageNet, 3, false, R"("size": 224, "do_center_crop": true, "crop_size": 224)"},
  {"MobileNetV1", "mobilenet_v1", usual, kHalves, 2, false, kMobileNetDefaults},
  {"MobileNetV2", "mobilenet_v2", beit, kHalves, 2, false, kMobileNetDefaults},
  {"MobileViT", "mobilevit,mobilevitv2", mobilevit, kHalves, 3, false,
   R"("size": 224, "do_center_crop": true, "crop_size": 256, "do_flip_channel_order": true)"},
  {"OwlViT", "owlvit", usual, kOpenAi, 3, true, R"("size": 768, "crop_size": 768, "do_convert_rgb": true)"},
  {"PoolFormer", "poolformer", poolformer, kImageNet, 3, false,
   R"("size": 224, "crop_pct": 0.9, "do_center_crop": true, "crop_size": 224)"},
  {"Pvt", "pvt,pvt_v2", usual, kImageNet, 3, true, R"("size": 224)"},
  {"RTDetr", "rt_detr", rt_detr, kImageNet, 2, false, R"("size": [640, 640], "do_normalize": false)"},
  {"Segformer", "segformer,upernet", segformer, kImageNet, 2, true, R"("size": 512)"},
  {"Siglip", "siglip", usual, kHalves, 3, false, R"("size": [224, 224], "do_convert_rgb": true)"},
  {"ViT", "vit,clipseg,dinat,ijepa,swiftformer,swin,swinv2,trocr,vit_mae,vit_msn", usual, kHalves, 2,
   true, R"("size": 224)"},
  {"Yolos", "yolos", yolos, kImageNet, 2, false, kDetrDefaults},
});
// clang-format on

/// Keys that concern only annotations, batches or text, and keys that a processor ignores unless it has read them.
constexpr std::string_view kHarmlessToPictures =
    "feature_extractor_type,processor_class,_processor_class,_valid_processor_keys,auto_map,format,"
    "do_convert_annotations,do_reduce_labels,reduce_labels,return_segmentation_masks,device,disable_grouping,"
    "return_tensors,image_seq_length,size,resample,crop_size,crop_pct,do_center_crop,rescale_factor,image_mean,"
    "image_std,do_normalize,do_pad,pad_size,pad_and_return_pixel_mask,max_size,size_divisor,ensure_multiple_of,"
    "keep_aspect_ratio,use_square_size,rescale_offset,include_top,do_flip_channel_order,do_flip_channels,"
    "default_to_square";

const Processor& find_processor(io::JsonFields& settings, io::JsonFields& model) {
  const std::string key = settings.has("image_processor_type") || !settings.has("feature_extractor_type")
                              ? "image_processor_type"
                              : "feature_extractor_type";
  const std::string type = settings.has(key) ? settings.string(key) : model.string("image_processor_type", "");
  const auto* found = std::ranges::find_if(kProcessors, [&](const Processor& processor) {
    if (type.empty()) return std::ranges::count(split(processor.model_types, ','), model.string("model_type", "")) > 0;
    constexpr std::array<std::string_view, 3> kEndings{"ImageProcessor", "ImageProcessorFast", "FeatureExtractor"};
    return type.starts_with(processor.name) && std::ranges::count(kEndings, type.substr(processor.name.size())) > 0;
  });
  if (found == kProcessors.end())
    settings.refuse(key, "the ImageProcessor of one of " + join(kProcessors, ", ", &Processor::name));
  return *found;
}

class ProcessorReader {
 public:
  ProcessorReader(const Processor& processor, io::JsonFields settings)
      : processor_(processor), settings_(std::move(settings)) {}

  ImageRecipe read() {
    add_defaults();
    settings_.require({{"data_format", "channels_first"}});
    recipe_.fit = ImageFit::unchanged;
    recipe_.is_on_white = settings_.flag("do_convert_rgb", false);
    if (settings_.flag("do_resize", false)) read_resizing();
    read_crop();
    read_levels();
    read_padding();
    settings_.finish(kHarmlessToPictures);
    return recipe_;
  }

 private:
  bool is(std::same_as<ProcessorFamily> auto... steps) const { return ((processor_.steps == steps) || ...); }

  void add_defaults() {
    settings_.add_defaults(models::parse_json(fmt::format("{{{}}}", processor_.defaults)));
    if (is(detr, yolos)) {
      settings_.add_defaults({{"pad_and_return_pixel_mask", true}, {"max_size", 1333}});
      settings_.add_defaults({{"do_pad", settings_.flag("pad_and_return_pixel_mask", false)}});
    }
    settings_.add_defaults({{"do_resize", true},
                            {"default_to_square", processor_.is_square},
                            {"resample", processor_.resample},
                            {"do_rescale", true},
                            {"rescale_factor", 1.0 / 255},
                            {"do_normalize", true},
                            {"image_mean", processor_.colours.mean},
                            {"image_std", processor_.colours.deviation}});
  }

  /// transformers takes one number, a height and a width, or an object with one of several sets of keys.
  std::pair<ImageFit, ImageSize> read_size(const std::string& key, bool is_square) {
    const nlohmann::json* value = settings_.find(key);
    if (value && value->is_array()) {
      const std::vector<std::int64_t> sides = settings_.counts(key, 2, kLongestImageSide);
      return {ImageFit::exact, {sides[0], sides[1]}};
    }
    if (!value || !value->is_object()) {
      const std::int64_t side = settings_.count(key, 1, kLongestImageSide);
      if (is_square) return {ImageFit::exact, {side, side}};
      const bool is_bounded = is(detr, yolos) && settings_.has("max_size");
      return {ImageFit::shortest_edge, {side, is_bounded ? settings_.count("max_size", 1, kLongestImageSide) : 0}};
    }
    io::JsonFields sides = settings_.object(key);
    const auto side = [&](const std::string& name) { return sides.count(name, 1, kLongestImageSide); };
    std::pair<ImageFit, ImageSize> size;
    if (sides.has("shortest_edge")) {
      size = {ImageFit::shortest_edge, {side("shortest_edge"), sides.has("longest_edge") ? side("longest_edge") : 0}};
    } else if (sides.has("max_height")) {
      size = {ImageFit::within, {side("max_height"), side("max_width")}};
    } else {
      size = {ImageFit::exact, {side("height"), side("width")}};
    }
    sides.finish();
    return size;
  }

  ImageSize read_height_and_width(const std::string& key) {
    const auto [fit, size] = read_size(key, true);
    if (fit != ImageFit::exact) settings_.refuse(key, "a height and a width");
    return size;
  }

  std::int64_t before_crop(std::int64_t side) {
    const double fraction = settings_.number("crop_pct");
    const double enlarged = std::floor(static_cast<double>(side) / fraction);
    if (!std::isgreaterequal(enlarged, 1) || enlarged > kLongestImageSide)
      settings_.refuse("crop_pct", "a share of the picture, such as 0.875");
    return static_cast<std::int64_t>(enlarged);
  }

  void read_resizing() {
    recipe_.interpolation = settings_.has("resample")
                                ? static_cast<io::Interpolation>(settings_.count("resample", 0, 5))
                                : io::Interpolation::bilinear;
    ImageFit& fit = recipe_.fit;
    ImageSize& size = recipe_.size;
    const bool is_square = settings_.flag("default_to_square", false) && !is(detr, yolos);
    std::tie(fit, size) = read_size("size", is_square);
    const std::int64_t side = size[0];
    if (is(clip) && settings_.flag("use_square_size", false)) {
      // transformers takes this side from the processor's default, whatever `size` says.
      fit = ImageFit::exact;
      size = {224, 224};
    } else if (is(convnext)) {
      constexpr std::int64_t kLeastUncropped = 384;
      if (fit != ImageFit::shortest_edge) settings_.refuse("size", "a shortest_edge");
      if (side < kLeastUncropped) recipe_.crop = {side, side};
      if (side >= kLeastUncropped) fit = ImageFit::exact;
      size = side < kLeastUncropped ? ImageSize{before_crop(side), 0} : ImageSize{side, side};
    } else if (is(levit) && fit == ImageFit::within) {
      settings_.refuse("size", "a height and a width");
    } else if (is(levit) && fit == ImageFit::shortest_edge) {
      size = {static_cast<std::int64_t>(256.0 / 224 * static_cast<double>(side)), 0};
    } else if (is(poolformer) && settings_.has("crop_pct")) {
      if (fit == ImageFit::within) settings_.refuse("size", "a shortest_edge, or a height and a width");
      if (side == size[1]) fit = ImageFit::shortest_edge;
      size = {before_crop(side), fit == ImageFit::exact ? before_crop(size[1]) : 0};
    } else if (is(dpt)) {
      size = read_height_and_width("size");
      if (settings_.flag("keep_aspect_ratio", false)) fit = ImageFit::least_change;
      recipe_.multiple = settings_.count("ensure_multiple_of", 1, kLongestImageSide);
    } else if (is(yolos) && fit == ImageFit::shortest_edge) {
      recipe_.multiple = 16;
    }
  }

  void read_crop() {
    if (is(segformer, detr, yolos, rt_detr) || !settings_.flag("do_center_crop", false)) return;
    const ImageSize crop = read_height_and_width("crop_size");
    if (recipe_.crop[0] != 0 && recipe_.crop != crop) settings_.refuse("crop_size", "the same as size");
    recipe_.crop = crop;
  }

  void read_levels() {
    const bool rescales = settings_.flag("do_rescale", false);
    recipe_.scale = rescales ? settings_.number("rescale_factor") : 1;
    recipe_.is_bgr = is(mobilevit) && settings_.flag("do_flip_channel_order", false);
    const bool normalises = !is(mobilevit) && settings_.flag("do_normalize", false);
    recipe_.mean = normalises ? read_colours(settings_, "image_mean") : std::array<float, 3>{};
    recipe_.std = normalises ? read_colours(settings_, "image_std") : std::array<float, 3>{1, 1, 1};
    for (std::size_t i = 0; is(efficientnet) && i < recipe_.mean.size(); ++i) {
      if (rescales && settings_.flag("rescale_offset", false)) recipe_.mean[i] += 1;
      if (settings_.flag("include_top", false)) recipe_.std[i] *= read_colours(settings_, "image_std")[i];
    }
    if (std::ranges::count(recipe_.std, 0.0F) > 0) settings_.refuse("image_std", "numbers other than 0");
  }

  /// Without `pad_size`, transformers pads to the largest picture of the batch, which for one picture changes nothing.
  void read_padding() {
    if (is(beit, segformer, convnext, efficientnet, mobilevit) || !settings_.flag("do_pad", false)) return;
    if (is(dpt)) {
      settings_.require({{"size_divisor", 1}});
    } else if (settings_.has("pad_size")) {
      recipe_.padded = read_height_and_width("pad_size");
    }
  }

  const Processor& processor_;
  io::JsonFields settings_;
  ImageRecipe recipe_;
};

}  // namespace

ImageRecipe read_image_processor(io::JsonFields settings, io::JsonFields model) {
  const Processor& processor = find_processor(settings, model);
  return ProcessorReader(processor, std::move(settings)).read();
}

}  // namespace planish::importer
