// MLX's format, which stores a layer as weight, scales and biases.
#include "import/models/quantized/layer_parts.h"
#include "import/models/rows.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;
using enum ElementType;

struct MlxMode {
  std::string_view name;
  CodeKind kind;
  std::int64_t bits;  ///< As the group, what the mode has unless the settings say otherwise.
  std::int64_t group;
  std::optional<ElementType> byte_scale = {};  ///< What its scales are, if they are stored as bytes.
};

constexpr auto kMlxModes = std::to_array<MlxMode>({
    {"affine", CodeKind::unsigned_integer, 4, 64},
    {"mxfp4", CodeKind::e2m1, 4, 32, f8e8m0},
    {"nvfp4", CodeKind::e2m1, 4, 16, f8e4m3},
    {"mxfp8", CodeKind::e4m3, 8, 32, f8e8m0},
});

MlxMode read_mlx_mode(ConfigKeys keys) {
  const auto* const found = std::ranges::find(kMlxModes, keys.text("mode", "affine"), &MlxMode::name);
  if (found == kMlxModes.end()) keys.refuse("mode", "affine, mxfp4, nvfp4 or mxfp8");
  MlxMode mode = *found;
  mode.bits = keys.count("bits", mode.bits);
  mode.group = keys.count("group_size", mode.group);
  if (mode.byte_scale ? mode.bits != found->bits : mode.bits > 8)
    keys.refuse("bits", mode.byte_scale ? std::to_string(found->bits) : "at most 8");
  return mode;
}

/// MLX stores the largest magnitude of each matrix, which the largest scale times the largest code stands for.
LazyTensor mlx_global_factor(const LazyTensor& largest) {
  return mapped(largest, [](float value) { return value / (448 * 6); });
}

}  // namespace

void join_mlx(ConfigKeys& keys, LayerParts& parts) {
  const MlxMode usual = read_mlx_mode(keys);
  for (const std::string& layer : parts.stems(".scales")) {
    const MlxMode mode = keys.value(layer).is_object() ? read_mlx_mode(keys.nested(layer)) : usual;
    const LazyTensor& codes = parts.take(layer + ".weight", {u32}, 2, 3);
    Extents shape = codes.shape();
    shape.back() = shape.back() * 32 / mode.bits;
    if (shape.back() % mode.group != 0 || shape.back() * mode.bits % 32 != 0)
      parts.refuse(codes.name(), fmt::format("rows of whole groups of {} codes of {} bits", mode.group, mode.bits));
    Extents grid = shape;
    grid.back() /= mode.group;
    const LazyTensor& scales =
        parts.take_shaped(layer + ".scales", mode.byte_scale ? std::vector{u8} : kScaleTypes, grid);
    CodedMatrix matrix{.place = parts.place(codes.name()),
                       .shape = shape,
                       .kind = mode.kind,
                       .bits = static_cast<int>(mode.bits),
                       .codes = codes,
                       .scales = mode.byte_scale ? reinterpreted(scales, *mode.byte_scale) : scales,
                       .tile = {1, mode.group}};
    if (!mode.byte_scale) matrix.offsets = parts.take_shaped(layer + ".biases", {scales.dtype()}, grid);
    std::optional<LazyTensor> factor;
    if (mode.name == "nvfp4" && parts.has(layer + ".global_scale"))
      factor = mlx_global_factor(parts.take(layer + ".global_scale", kScaleTypes));
    parts.add(matrix, factor);
  }
}

}  // namespace planish::importer::models
