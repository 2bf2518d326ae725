#include "import/models/quantized/layer_parts.h"

#include "base/convert.h"
#include "base/dim.h"
#include "base/text.h"
#include "import/models/computed_tensor.h"
#include "import/models/family.h"
#include "import/models/rows.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;

/// Scales for rounding activations and the KV cache, which Planish rounds in its own way or not at all.
constexpr std::string_view kActivationParts =
    "*.input_scale *.input_zero_point *.input_global_scale *.output_scale *.output_zero_point *activation_scale "
    "*.q_scale *.k_scale *.v_scale *.kv_scale *.q_zero_point *.k_zero_point *.v_zero_point";

}  // namespace

std::vector<std::string> LayerParts::stems(std::string_view ending) const {
  std::vector<std::string> found;
  for (const LazyTensor& tensor : weights_.tensors()) {
    const std::string& name = tensor.name();
    if (name.ends_with(ending)) found.push_back(name.substr(0, name.size() - ending.size()));
  }
  return found;
}

const LazyTensor& LayerParts::take(const std::string& name, const std::vector<ElementType>& types,
                                   std::size_t least_rank, std::size_t most_rank) {
  const LazyTensor* part = weights_.find(name);
  if (!part) throw io::bad_file(io::Cause::unknown_tensor, place(name), "it is missing from a quantised layer");
  if (std::ranges::count(types, part->dtype()) == 0)
    refuse(name, join(types, " or ", [](ElementType dtype) { return name_of(dtype); }));
  if (part->shape().size() < least_rank || part->shape().size() > most_rank || part->byte_count() == 0) {
    refuse(name, least_rank == most_rank ? fmt::format("{} axes, none of them empty", least_rank)
                                         : fmt::format("{} to {} axes, none of them empty", least_rank, most_rank));
  }
  taken_.insert(name);
  return *part;
}

const LazyTensor& LayerParts::take_shaped(const std::string& name, const std::vector<ElementType>& types,
                                          const Extents& shape) {
  const LazyTensor& part = take(name, types);
  if (part.shape() != shape)
    refuse(name, fmt::format("the shape [{}], to fit the layer's other parts", join(shape, ",")));
  return part;
}

void LayerParts::refuse(const std::string& name, std::string_view expected) const {
  const LazyTensor& part = weights_.at(name);
  throw io::bad_file(io::Cause::wrong_shape, place(name), "it is {}; expected {}", describe(part.dtype(), part.shape()),
                     expected);
}

ScaleTile LayerParts::tile_of(const LazyTensor& scales, const Extents& shape, std::vector<ScaleTile> usual) const {
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  // Writers leave out the last axes if their length is 1, and ModelOpt puts such an axis after each of a grid's.
  Extents given = scales.shape();
  if (shape.size() == 2 && given.size() == 4 && given[1] == 1 && given[3] == 1) given = {given[0], given[2]};
  if (given.size() < shape.size()) given.resize(shape.size(), 1);
  usual.insert(usual.end(), {{rows, columns}, {1, columns}});
  for (const ScaleTile& tile : usual) {
    Extents grid(shape.begin(), shape.end() - 2);
    grid.insert(grid.end(), {ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)});
    if (grid == given) return {std::min(tile.rows, rows), std::min(tile.columns, columns)};
  }
  refuse(scales.name(), fmt::format("for weights [{}], a scale for each {}", join(shape, ","),
                                    join(usual, " or ", [](const ScaleTile& tile) {
                                      return fmt::format("{}x{}", tile.rows, tile.columns);
                                    })));
}

void LayerParts::add(const CodedMatrix& matrix, const std::optional<LazyTensor>& scale) {
  const std::string& name = matrix.place.tensor;
  if (has(name) && !taken_.contains(name))
    throw io::bad_file(io::Cause::bad_name, matrix.place, "the checkpoint has this layer in quantised parts too");
  const BlockMatrix blocks = as_blocks(matrix);
  joined_.tensors.add(blocks.tensor);
  joined_.were_quantized.insert(name);
  if (!blocks.input_order.empty()) joined_.input_orders.emplace(name, blocks.input_order);
  if (!scale) return;
  if (const std::int64_t count = element_count(scale->shape());
      count != 1 && (matrix.shape.size() != 3 || count != matrix.shape[0]))
    refuse(scale->name(), "one number for each matrix");
  joined_.scales.emplace(name, *scale);
}

FolderWeights LayerParts::finish() const {
  FolderWeights result = joined_;
  result.tensors = weights_.without_tensors();
  for (const LazyTensor& tensor : weights_.tensors()) {
    if (taken_.contains(tensor.name()) || lists(kActivationParts, tensor.name())) continue;
    if (is_float(tensor.dtype()) && size_of(tensor.dtype()) == 1)
      throw io::bad_file(io::Cause::unknown_tensor, place(tensor.name()), "it is quantised, but has no scales");
    result.tensors.add(tensor);
  }
  std::vector<std::string> widened;
  for (const LazyTensor& tensor : joined_.tensors.tensors()) {
    result.tensors.add(tensor);
    if (!is_quantized(tensor.dtype())) widened.push_back(tensor.name());
  }
  if (!widened.empty()) {
    result.tensors.notes.push_back(
        fmt::format("widened {} matrices to f32, as no type has blocks that fit them; the first is {}", widened.size(),
                    widened.front()));
  }
  return result;
}

LazyTensor reinterpreted(const LazyTensor& tensor, ElementType dtype) {
  return {io::Place{"", tensor.name()}, dtype, tensor.shape(), [tensor](const io::Sink& sink) { tensor.stream(sink); }};
}

LazyTensor zero_points_by_row(const LazyTensor& packed, std::int64_t rows, int bits, int added) {
  const std::int64_t groups = packed.shape()[0];
  return computed(packed.name(), ElementType::u8, {rows, groups}, [=](HostTensor& result) {
    const HostTensor codes = read_through(packed);
    const std::span<std::uint8_t> out = result.mutable_values<std::uint8_t>();
    for (std::int64_t group = 0; group < groups; ++group) {
      const std::uint8_t* row_codes = bytes_of(codes) + group * (packed.byte_count() / groups);
      for (std::int64_t row = 0; row < rows; ++row)
        out[row * groups + group] = (code_at(row_codes, row, bits) + added) & ((1U << bits) - 1);
    }
  });
}

Extents take_column_tiles(LayerParts& parts, const std::string& name, std::int64_t columns, std::int64_t tiles) {
  if (!parts.has(name)) return {};
  const HostTensor numbers =
      convert(read_through(parts.take_shaped(name, {ElementType::i32, ElementType::i64}, {columns})), ElementType::i64);
  const std::span<const std::int64_t> given = numbers.values<std::int64_t>();
  // compressed-tensors marks an order that was never set with -1.
  if (std::ranges::count(given, -1) == columns) return {};
  if (std::ranges::min(given) < 0 || std::ranges::max(given) >= tiles)
    parts.refuse(name, fmt::format("only groups from 0 to {}", tiles - 1));
  return {given.begin(), given.end()};
}

}  // namespace planish::importer::models
