// The methods that keep a layer's rows as they are, with a grid of scales beside them: FP8, MXFP4, ModelOpt and
// compressed-tensors.
#include "base/convert.h"
#include "base/dim.h"
#include "import/models/family.h"
#include "import/models/quantized/layer_parts.h"
#include "import/models/rows.h"
#include "io/tensors/conversion.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;
using Json = nlohmann::json;
using enum ElementType;

constexpr ScaleTile kMxTile{1, 32};
constexpr ScaleTile kNvTile{1, 16};

ScaleTile tile_under(ConfigKeys& keys, const std::string& key) {
  const Json& pair = keys.value(key);
  const auto is_length = [](const Json& item) { return item.is_number_integer() && item > 0 && item <= INT32_MAX; };
  if (!pair.is_array() || pair.size() != 2 || !is_length(pair[0]) || !is_length(pair[1]))
    keys.refuse(key, "two positive whole numbers");
  return {pair[0], pair[1]};
}

/// Scales in unsigned bytes are exponents.
LazyTensor take_scales(LayerParts& parts, const std::string& name) {
  const LazyTensor& scales = parts.take(name, {f16, bf16, f32, f8e4m3, f8e8m0, u8});
  return scales.dtype() == u8 ? reinterpreted(scales, f8e8m0) : scales;
}

/// A matrix with a code in each byte of `codes`.
CodedMatrix byte_matrix(LayerParts& parts, const LazyTensor& codes, const LazyTensor& scales,
                        const std::vector<ScaleTile>& tiles) {
  const ElementType dtype = codes.dtype();
  return {.place = parts.place(codes.name()),
          .shape = codes.shape(),
          .kind = dtype == i8       ? CodeKind::signed_byte
                  : dtype == f8e5m2 ? CodeKind::e5m2
                                    : CodeKind::e4m3,
          .bits = 8,
          .codes = codes,
          .scales = scales,
          .tile = parts.tile_of(scales, codes.shape(), tiles)};
}

/// A matrix with two FP4 codes in each byte of `codes`. Scales that are exponents make it MXFP4, and others NVFP4.
CodedMatrix fp4_matrix(LayerParts& parts, const std::string& name, const LazyTensor& codes, const LazyTensor& scales) {
  if (scales.dtype() != f8e8m0 && scales.dtype() != f8e4m3) parts.refuse(scales.name(), "f8e4m3, or exponents in u8");
  Extents shape = codes.shape();
  shape.back() *= 2;
  return {.place = parts.place(name),
          .shape = shape,
          .kind = CodeKind::e2m1,
          .bits = 4,
          .codes = codes,
          .scales = scales,
          .tile = parts.tile_of(scales, shape, {scales.dtype() == f8e8m0 ? kMxTile : kNvTile})};
}

/// What the groups of a compressed-tensors configuration allow. A layer's shapes then tell which of it the layer has.
struct CompressedSchemes {
  std::vector<ScaleTile> tiles;
  std::set<int> integer_bits;
  bool may_be_symmetric = false;
};

CompressedSchemes read_schemes(ConfigKeys& keys) {
  const auto check_format = [](ConfigKeys& holder) {
    constexpr std::string_view kFormats =
        "pack-quantized int-quantized float-quantized naive-quantized nvfp4-pack-quantized mxfp4-pack-quantized "
        "mxfp8-quantized mixed-precision dense";
    if (!lists(kFormats, holder.text("format", "dense"))) holder.refuse("format", fmt::format("one of {}", kFormats));
  };
  check_format(keys);
  CompressedSchemes schemes;
  ConfigKeys groups = keys.nested("config_groups");
  for (const auto& entry : keys.value("config_groups").items()) {
    ConfigKeys group = groups.nested(entry.key());
    check_format(group);
    ConfigKeys weights = group.nested("weights");
    if (weights.empty()) continue;
    const std::string type = weights.text("type", "int");
    if (!lists("int float", type)) weights.refuse("type", "int or float");
    const std::int64_t bits = weights.count("num_bits", 8);
    if (type == "int" ? bits > 8 : bits != 4 && bits != 8)
      weights.refuse("num_bits", "integers of up to 8 bits, FP4 or FP8");
    if (type == "int") schemes.integer_bits.insert(static_cast<int>(bits));
    schemes.may_be_symmetric |= weights.flag("symmetric", true);
    if (!weights.value("block_structure").is_null()) schemes.tiles.push_back(tile_under(weights, "block_structure"));
    if (!weights.value("group_size").is_null() && weights.value("group_size") != -1)
      schemes.tiles.push_back({1, weights.count("group_size")});
  }
  // A group divides its row, so of two lengths that give as many groups the shorter is the one.
  std::ranges::sort(schemes.tiles, {}, &ScaleTile::columns);
  return schemes;
}

CodedMatrix packed_integers(LayerParts& parts, const std::string& name, const LazyTensor& codes,
                            const LazyTensor& scales, const CompressedSchemes& schemes) {
  Extents shape = codes.shape();
  const HostTensor stated = convert(parts.take_shaped(name + "_shape", {i32, i64}, {std::ssize(shape)}).load(), i64);
  const std::int64_t words = shape.back();
  shape.back() = stated.values<std::int64_t>().back();
  const auto bits = std::ranges::find_if(schemes.integer_bits, [&](int width) {
    return shape.back() > 0 && shape.back() <= words * 32 && ceil_div(shape.back() * width, 32) == words;
  });
  if (bits == schemes.integer_bits.end() || !std::ranges::equal(shape, stated.values<std::int64_t>()))
    parts.refuse(codes.name(), "words that hold as many codes of num_bits as weight_shape says");
  return {.place = parts.place(name),
          .shape = shape,
          .kind = CodeKind::unsigned_integer,
          .bits = *bits,
          .codes = codes,
          .scales = scales,
          .tile = parts.tile_of(scales, shape, schemes.tiles)};
}

/// Zero points are signed, and those of packed rows are packed down their columns.
LazyTensor compressed_zero_points(LayerParts& parts, const std::string& name, const CodedMatrix& matrix) {
  const std::int64_t rows = matrix.shape[0];
  if (parts.take(name, {i8, i32}).dtype() == i32 && matrix.shape.size() == 2 && matrix.tile.rows == 1) {
    const Extents shape{ceil_div(rows * matrix.bits, 32), ceil_div(matrix.shape[1], matrix.tile.columns)};
    return zero_points_by_row(transposed(parts.take_shaped(name, {i32}, shape)), rows, matrix.bits);
  }
  return transformed(parts.take_shaped(name, {i8}, matrix.scales.shape()), u8,
                     [half = 1 << (matrix.bits - 1)](io::Bytes in, std::byte* out) {
                       for (const std::byte zero : in) *out++ = static_cast<std::byte>(static_cast<int>(zero) + half);
                     });
}

void join_compressed_layer(LayerParts& parts, const std::string& name, const CompressedSchemes& schemes) {
  const LazyTensor scales = take_scales(parts, name + "_scale");
  const bool is_packed = parts.has(name + "_packed");
  const LazyTensor& codes =
      is_packed ? parts.take(name + "_packed", {i32, u8}, 2, 3) : parts.take(name, {i8, f8e4m3, f8e5m2}, 2, 3);
  CodedMatrix matrix = !is_packed            ? byte_matrix(parts, codes, scales, schemes.tiles)
                       : codes.dtype() == u8 ? fp4_matrix(parts, name, codes, scales)
                                             : packed_integers(parts, name, codes, scales, schemes);
  // A float's zero points and a float's order are left over, and so are refused as tensors of no use.
  if (is_signed_integer(codes.dtype())) {
    if (parts.has(name + "_zero_point") || !schemes.may_be_symmetric)
      matrix.zero_points = compressed_zero_points(parts, name + "_zero_point", matrix);
    const std::int64_t columns = matrix.shape.back();
    matrix.column_tiles = take_column_tiles(parts, name + "_g_idx", columns, ceil_div(columns, matrix.tile.columns));
  }
  std::optional<LazyTensor> factor;
  if (parts.has(name + "_global_scale") || scales.dtype() == f8e4m3) {
    factor = mapped(parts.take(name + "_global_scale", kScaleTypes), [](float divisor) { return 1 / divisor; });
  }
  parts.add(matrix, factor);
}

}  // namespace

void join_fp8(ConfigKeys& keys, LayerParts& parts) {
  // An absent key means 128 by 128, and a null one means a scale for each tensor.
  const std::vector tiles{
      keys.value("weight_block_size").is_null() ? ScaleTile{128, 128} : tile_under(keys, "weight_block_size"), kMxTile};
  for (const std::string ending : {"_scale_inv", "_scale"}) {
    for (const std::string& name : parts.stems(ending)) {
      if (!parts.has(name)) continue;
      const LazyTensor& codes = parts.take(name, {f8e4m3, f8e5m2}, 2, 3);
      parts.add(byte_matrix(parts, codes, take_scales(parts, name + ending), tiles));
    }
  }
}

void join_mxfp4(ConfigKeys& /*keys*/, LayerParts& parts) {
  for (const std::string& name : parts.stems("_blocks")) {
    const LazyTensor& codes = parts.take(name + "_blocks", {u8}, 3, 4);
    Extents shape(codes.shape().begin(), codes.shape().end() - 1);
    const LazyTensor& scales = parts.take_shaped(name + "_scales", {u8, f8e8m0}, shape);
    if (codes.shape().back() != kMxTile.columns / 2) parts.refuse(codes.name(), "blocks of 16 bytes");
    shape.back() *= kMxTile.columns;
    parts.add({parts.place(name), shape, CodeKind::e2m1, 4, codes, reinterpreted(scales, f8e8m0), kMxTile});
  }
}

void join_modelopt(ConfigKeys& keys, LayerParts& parts) {
  // hf_quant_config.json nests the settings, and config.json does not.
  ConfigKeys settings = keys.has("quantization") ? keys.nested("quantization") : keys;
  constexpr std::string_view kAlgorithms =
      "FP8 FP8_PER_CHANNEL_PER_TOKEN FP8_PB_WO MXFP8 NVFP4 W4A16_NVFP4 MIXED_PRECISION";
  if (!lists(kAlgorithms, settings.text("quant_algo", "")))
    settings.refuse("quant_algo", fmt::format("one of {}", kAlgorithms));
  for (const std::string& layer : parts.stems(".weight_scale")) {
    const std::string name = layer + ".weight";
    const LazyTensor& codes = parts.take(name, {f8e4m3, u8}, 2, 3);
    const LazyTensor scales = take_scales(parts, name + "_scale");
    if (codes.dtype() == u8) {
      parts.add(fp4_matrix(parts, name, codes, scales), io::cast(parts.take(name + "_scale_2", kScaleTypes), f32));
    } else {
      parts.add(byte_matrix(parts, codes, scales, {kMxTile, {128, 128}}));
    }
  }
}

void join_compressed_tensors(ConfigKeys& keys, LayerParts& parts) {
  keys.nested("sparsity_config").require("format", "dense", "sparse storage");
  if (!keys.nested("transform_config").empty())
    keys.refuse("transform_config", "none, as rotations of the activations cannot be run");
  const CompressedSchemes schemes = read_schemes(keys);
  for (const std::string& layer : parts.stems(".weight_scale"))
    join_compressed_layer(parts, layer + ".weight", schemes);
}

}  // namespace planish::importer::models
