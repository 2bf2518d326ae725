// Reading images at coordinates that are data.
#include "import/onnx/ops/families.h"

namespace planish::importer::onnx {
namespace {

struct Tap {
  Value position;
  Value weight;
};

struct Sampling {
  std::string mode = "linear";
  std::string padding = "zeros";
  bool aligns_corners = false;
};

std::vector<Tap> taps_along(Value coordinate, const Dim& extent, const Sampling& sampling) {
  const bool is_nearest = sampling.mode == "nearest";
  const int reach = sampling.mode == "cubic" ? 2 : 1;
  const Value base = is_nearest ? rint(coordinate) : floor(coordinate);
  const Value end = size_as(coordinate.graph(), extent);
  std::vector<Tap> taps;
  for (int step = 1 - reach; step <= (is_nearest ? 0 : reach); ++step) {
    const Value distance = abs(coordinate - base - step);
    Value weight = is_nearest ? scalar_like(base, 1) : reach == 2 ? cubic_weight(distance, -0.75) : 1 - distance;
    Value position = cast(clamp(base, -0x1p40, 0x1p40), ElementType::i64) + step;
    if (sampling.padding == "zeros") weight = select(is_index_below(position, extent), weight, 0);
    if (sampling.padding == "reflection") position = reflected(position, extent, !sampling.aligns_corners);
    taps.push_back({minimum(relu(position), end - 1), weight});
  }
  return taps;
}

/// The weighted neighbours of each point, as [batch, channels, points]. Each coordinate is [batch, 1, points].
Values neighbours(Value image, const Values& coordinates, const Sampling& sampling) {
  std::vector<Tap> corners{{size_as(image.graph(), 0), scalar_like(image, 1)}};
  for (int axis = 0; axis < std::ssize(coordinates); ++axis) {
    const Dim& extent = image.dim(axis + 2);
    std::vector<Tap> extended;
    for (const Tap& tap : taps_along(coordinates[axis], extent, sampling)) {
      for (const Tap& corner : corners) {
        extended.push_back({corner.position * size_as(image.graph(), extent) + tap.position,
                            corner.weight * cast(tap.weight, image.dtype())});
      }
    }
    corners = extended;
  }
  const Value pixels = reshape(image, {image.dim(0), image.dim(1), product(image.shape(), 2)});
  Values terms;
  for (const Tap& corner : corners) terms.push_back(take(pixels, corner.position, 2) * corner.weight);
  return terms;
}

Items grid_sample(const Call& call) {
  const Value x = call.input(0);
  const int rank = static_cast<int>(axes_of(x, 2).size());
  if (rank == 0) throw UserError("{} has no axes to sample along", x.type().str());
  const Value grid = call.input(1, x.rank());
  Sampling sampling{call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
                    call.choice("padding_mode", {"zeros", "border", "reflection"}), call.flag("align_corners")};
  if (sampling.mode.starts_with("bi")) sampling.mode.erase(0, 2);
  const Shape outputs = axes_of(grid, 1, rank + 1);
  const Value points = reshape(grid, {x.dim(0), 1, product(outputs), rank});
  Values coordinates;
  for (int axis = 0; axis < rank; ++axis) {
    const Value given = pick(points, 3, rank - 1 - axis) + 1;
    const Value extent = size_as(call.graph(), x.dim(axis + 2), grid.dtype());
    coordinates.push_back(sampling.aligns_corners ? given / 2 * (extent - 1) : (given * extent - 1) / 2);
  }
  const Value y = combined(neighbours(as_floats(x), coordinates, sampling), add);
  return {reshape(cast(y, x.dtype()), joined({axes_of(x, 0, 2), outputs}))};
}

Items affine_grid(const Call& call) {
  const Value theta = call.input(0, 3);
  const Shape size = call.required_sizes("size", 1);
  const int rank = static_cast<int>(size.size()) - 2;
  if (rank < 1) throw UserError("'size' needs a batch, channels and spatial axes");
  const Value matrices = reshape(theta, joined({{size[0]}, Shape(rank, 1), {rank, rank + 1}}));
  Value grid = pick(matrices, rank + 2, rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Value at = cast(positions_along(call.graph(), size[axis + 2], axis + 1, rank + 2), theta.dtype());
    const Value extent = size_as(call.graph(), size[axis + 2], theta.dtype());
    const Value scaled = call.flag("align_corners") ? at * 2 / maximum(extent - 1, 1) : (at * 2 + 1) / extent;
    grid = grid + (scaled - 1) * pick(matrices, rank + 2, rank - 1 - axis);
  }
  return {grid};
}

Items deform_conv(const Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input(1, x.rank());
  const Shape input = channels_last(x).shape();
  const Window window = read_window(call, input, kernel_of(call, weights));
  const Shape padded = window.output_shape(call.graph(), input);
  const Shape outputs(padded.begin() + 1, padded.end() - 1);
  const std::int64_t offset_groups = call.count("offset_group", 1);
  const Shape points{x.dim(0) * offset_groups, 1, product(outputs) * window.taps()};

  const Value offsets = reshape(call.input(2), {points[0], window.taps(), window.rank(), product(outputs)});
  Values coordinates = tap_coordinates(call.graph(), window, outputs);
  for (int axis = 0; axis < window.rank(); ++axis)
    coordinates[axis] = reshape(cast(swap_last_axes(coordinates[axis]), x.dtype()) + pick(offsets, 2, axis), points);
  Value columns = combined(
      neighbours(reshape(x, joined({{points[0], x.dim(1) / offset_groups}, axes_of(x, 2)})), coordinates, {}), add);
  if (call.has_input(4)) columns = columns * reshape(call.input(4), points);

  const std::int64_t groups = call.count("group", 1);
  const Dim depth = product(weights.shape(), 1);
  const Value products = matmul(reshape(weights, {groups, weights.dim(0) / groups, depth}),
                                reshape(columns, {x.dim(0), groups, depth, product(outputs)}));
  const Value y = reshape(products, joined({{x.dim(0), weights.dim(0)}, outputs}));
  return {call.has_input(3) ? y + along(call.input(3), 1, y.rank()) : y};
}

/// Stacks what `pool_one` makes of each box, given its image as [1, channels, height, width].
Items for_each_box(const Call& call, Value boxes, Value images,
                   const std::function<Value(Value image, Value box)>& pool_one) {
  const Value x = call.input(0, 4);
  check(is_index_below(images, x.dim(0)), "a box's batch index is out of range");
  // No transposition is moved into a loop, so the image is transposed once before it. With channels last, each sample
  // is then a contiguous vector.
  const Value pixels = channels_last(x);
  return {channels_first(repeat(call.graph(), boxes.dim(0), {}, [&](Region& region, const Dim& number, const Values&) {
    const Value image = channels_first(slice(region(pixels), 0, measure(pick(region(images), 0, number)), 1));
    return Iteration{{}, {move_axis(pool_one(image, pick(region(boxes), 0, number)), 0, 2)}};
  })[0])};
}

Value aligned_box(const Call& call, Value image, Value box) {
  Graph& graph = image.graph();
  const bool is_centred = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                            {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Extents bins{call.count("output_height", 1), call.count("output_width", 1)};
  box = box * call.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  Shape shape{bins[0], bins[1], 0, 0};
  Values coordinates;
  Value is_inside = filled(graph, ElementType::boolean, {}, 1);
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = pick(box, 0, 1 - axis);
    const Value length = pick(box, 0, 3 - axis) - start;
    const Value bin = (is_centred ? length : maximum(length, 1)) / static_cast<double>(bins[axis]);
    const Dim samples = call.integer("sampling_ratio", 0) > 0 ? call.count("sampling_ratio") : measure(ceil(bin));
    const auto counting = [&](int which) { return cast(positions_along(graph, shape[which], which, 4), box.dtype()); };
    shape[axis + 2] = samples;
    const Value at =
        start + counting(axis) * bin + (counting(axis + 2) + 0.5) * bin / size_as(graph, samples, box.dtype());
    is_inside = is_inside & logical_not(less(at, -1) | less(size_as(graph, image.dim(axis + 2), box.dtype()), at));
    coordinates.push_back(minimum(relu(at), size_as(graph, image.dim(axis + 2) - 1, box.dtype())));
  }
  for (Value& at : coordinates) at = reshape(broadcast(at, shape), {1, 1, product(shape)});
  const bool averages = call.choice("mode", {"avg", "max"}) == "avg";
  const Value points = combined(neighbours(image, coordinates, {.padding = "border"}),
                                averages ? add : static_cast<Value (*)(Value, Value)>(maximum));
  const Value samples = select(is_inside, reshape(points, joined({{image.dim(1)}, shape})), 0);
  const Dim count = shape[2] * shape[3];
  const Value pooled =
      averages ? sum(samples, {3, 4}) / size_as(graph, count, box.dtype()) : reduce(Reduction::max, samples, {3, 4});
  return reshape(select(equal(size_as(graph, count), 0), 0, pooled), axes_of(samples, 0, 3));
}

Items roi_align(const Call& call) {
  const Value boxes = reshape(call.input(1, 2), {call.input(1).dim(0), 4});
  return for_each_box(call, boxes, reshape(cast(call.input(2), ElementType::i64), {boxes.dim(0)}),
                      [&](Value image, Value box) { return aligned_box(call, image, box); });
}

Items max_roi_pool(const Call& call) {
  const Value boxes = reshape(call.input(1, 2), {call.input(1).dim(0), 5});
  const Extents bins = call.integers("pooled_shape", {});
  if (bins.size() != 2 || std::ranges::min(bins) < 1) throw Unsupported("'pooled_shape' needs a height and a width");
  return for_each_box(
      call, slice(boxes, 1, 1, 4), cast(pick(boxes, 1, 0), ElementType::i64), [&](Value image, Value box) {
        box = box * call.real("spatial_scale", 1);
        box = select(less(box, 0), ceil(box - 0.5), floor(box + 0.5));
        Value y = without_axis(image, 0);
        for (int axis = 0; axis < 2; ++axis) {
          Graph& graph = y.graph();
          const Value start = pick(box, 0, 1 - axis);
          const Value length = maximum(pick(box, 0, 3 - axis) - start + 1, 1) / static_cast<double>(bins[axis]);
          const Value bin = cast(positions_along(graph, bins[axis], 0, 2), box.dtype());
          const auto edge = [&](Value at) {
            return minimum(relu(cast(at + start, ElementType::i64)), size_as(graph, y.dim(axis + 1)));
          };
          const Value first = edge(floor(bin * length));
          const Value end = edge(ceil((bin + 1) * length));
          const Value at = first + iota(graph, measure(reduce(Reduction::max, end - first, {0})));
          const Value is_in_bin = axis == 0 ? with_axis(less(at, end), 2) : less(at, end);
          y = without_axis(reduce(Reduction::max, select(is_in_bin, gather(y, at, axis + 1), -INFINITY), {axis + 2}),
                           axis + 2);
        }
        return select(equal(y, -INFINITY), 0, y);
      });
}

}  // namespace

Value cubic_weight(Value distance, double sharpness) {
  const Value near = (distance * (sharpness + 2) - (sharpness + 3)) * distance * distance + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * sharpness;
  return select(less(distance, 1), near, select(less(distance, 2), far, 0));
}

Importers sampling_importers() {
  return {
      {"AffineGrid", in_f32(affine_grid)},  {"DeformConv", in_f32(deform_conv)}, {"GridSample", in_f32(grid_sample)},
      {"MaxRoiPool", in_f32(max_roi_pool)}, {"RoiAlign", in_f32(roi_align)},
  };
}

}  // namespace planish::importer::onnx
