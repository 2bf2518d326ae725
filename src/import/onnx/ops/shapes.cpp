// Operators that measure and rearrange tensors.
#include "base/order.h"
#include "base/text.h"
#include "import/onnx/ops/families.h"
#include "io/read_limits.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/short_sizes.h"

namespace planish::importer::onnx {
namespace {

/// A tensor of any type, of which only the shape matters.
Value measured(const Call& call) {
  call.item(0);
  return call.input(0);
}

Items shape_of(const Call& call) {
  const Value x = measured(call);
  const auto position = [&](std::int64_t given) {
    return static_cast<int>(std::clamp<std::int64_t>(given < 0 ? given + x.rank() : given, 0, x.rank()));
  };
  const int start = position(call.integer("start", 0));
  return {sizes(call.graph(), axes_of(x, start, std::max(start, position(call.integer("end", x.rank())))))};
}

/// The target shape of a Reshape whose list depends on data, with each 0 and -1 resolved during the run.
Shape shape_from_data(const Call& call, Value x, Value list) {
  Shape copied = x.shape();
  const std::int64_t rank = list.dim(0).constant();
  io::kRank.check(rank, {});
  copied.resize(rank, 0);
  if (!call.flag("allowzero")) list = select(equal(list, 0), sizes(call.graph(), copied), list);
  const Value rest = size_as(call.graph(), product(x.shape())) / abs(reduce(Reduction::product, list, {0}));
  return sizes_in(select(equal(list, -1), rest, list), "shape");
}

Items import_reshape(const Call& call) {
  const Value x = call.input(0);
  const Value list = call.list("shape", 1);
  const bool allows_zero = call.flag("allowzero");
  std::optional<Shape> given = known_sizes(list);
  const auto is_plain = [](const Dim& size) { return size.is_constant() || provably_at_most(0, size); };
  if (!given || !std::ranges::all_of(*given, is_plain)) return {reshape(x, shape_from_data(call, x, list))};
  Shape& shape = *given;
  // Sizes that both shapes have are left out of the division, since they may be zero.
  Shape dividend = x.shape();
  Dim divisor = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !allows_zero) shape[axis] = x.dim(checked_axis(axis, x.rank()));
    const auto shared = std::ranges::find(dividend, shape[axis]);
    if (shared != dividend.end()) {
      dividend.erase(shared);
    } else if (shape[axis] != -1) {
      divisor *= shape[axis];
    }
  }
  if (const auto inferred = std::ranges::find(shape, Dim(-1)); inferred != shape.end()) {
    if (provably_at_most(divisor, 0) || std::ranges::count(shape, Dim(-1)) > 1)
      throw UserError("cannot work out the -1 in [{}]", join(shape, ","));
    *inferred = product(dividend) / divisor;
  }
  return {reshape(x, shape)};
}

Items import_flatten(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  return {reshape(x, {product(x.shape(), 0, axis), product(x.shape(), axis)})};
}

Items squeeze(const Call& call) {
  const Value x = call.input(0);
  const Extents axes = checked_axes(call.numbers("axes", 1).value_or(Extents()), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool goes =
        axes.empty() ? fixed(x.dim(axis), "without axes, the result's rank") == 1 : std::ranges::count(axes, axis) > 0;
    if (goes) call.graph().require_equal(x.dim(axis), 1, fmt::format("axis {} of {} is not 1", axis, x.type().str()));
    if (!goes) shape.push_back(x.dim(axis));
  }
  return {reshape(x, shape)};
}

Items unsqueeze(const Call& call) {
  Shape shape = call.input(0).shape();
  const std::optional<Extents> given = call.numbers("axes", 1);
  if (!given) throw Unsupported("'axes' is missing");
  Extents axes = distinct_axes(*given, shape.size() + given->size());
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {reshape(call.input(0), shape)};
}

Items import_transpose(const Call& call) {
  Order reversed = identity_order(call.input(0).rank());
  std::ranges::reverse(reversed);
  return {transpose(call.input(0), call.integers("perm", reversed))};
}

Items expand(const Call& call) {
  Shape shape = call.required_sizes("shape", 1);
  const Value x = with_rank(call.input(0), static_cast<int>(shape.size()));
  for (int back = 1; back <= std::ssize(shape); ++back) {
    Dim& wanted = shape[shape.size() - back];
    const Dim& held = x.dim(-back);
    if (held == 1 || wanted.is_constant() || !(held.is_constant() || call.graph().is_data_dependent(wanted))) continue;
    call.graph().require_equal((wanted - 1) * (wanted - held), 0,
                               fmt::format("cannot expand an extent of {} to {}", held, wanted));
    wanted = held;
  }
  return {broadcast(x, shape)};
}

Items tile(const Call& call) {
  const Value x = call.input(0);
  const Shape repeats = call.required_sizes("repeats", 1, false, x.rank());
  if (std::ssize(repeats) != x.rank()) throw UserError("expected {} repeats, got {}", x.rank(), repeats.size());
  Shape single;
  Shape repeated;
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    single.insert(single.end(), {1, x.dim(axis)});
    repeated.insert(repeated.end(), {repeats[axis], x.dim(axis)});
    result.push_back(repeats[axis] * x.dim(axis));
  }
  return {reshape(broadcast(reshape(x, single), repeated), result)};
}

Items depth_to_space(const Call& call) {
  const Value x = call.input(0, 4);
  const Dim block = call.count("blocksize");
  const Dim depth = x.dim(1) / (block * block);
  const Value y = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                      ? transpose(reshape(x, {x.dim(0), block, block, depth, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
                      : transpose(reshape(x, {x.dim(0), depth, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return {reshape(y, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block})};
}

Items space_to_depth(const Call& call) {
  const Value x = call.input(0, 4);
  const Dim block = call.count("blocksize");
  const Value blocks = reshape(x, {x.dim(0), x.dim(1), x.dim(2) / block, block, x.dim(3) / block, block});
  const Order order = call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Order{0, 3, 5, 1, 2, 4} : Order{0, 1, 3, 5, 2, 4};
  return {reshape(transpose(blocks, order), {x.dim(0), x.dim(1) * block * block, blocks.dim(2), blocks.dim(4)})};
}

Items import_concat(const Call& call) {
  const int axis = call.axis(call.input(0).rank());
  const Value whole = concat(call.inputs(), axis);
  // The slice takes everything, and only gives the size a shorter formula.
  return {slice(whole, axis, 0, graph::shortened(whole.dim(axis)))};
}

}  // namespace

Value as_scalar(Value x) { return reshape(x, {}); }

Extents axes_from(int first, Value x) {
  Extents axes = identity_order(x.rank());
  axes.erase(axes.begin(), axes.begin() + std::min(first, x.rank()));
  return axes;
}

Shape axes_of(Value x, int first, std::optional<int> end) {
  const int last = end.value_or(x.rank());
  if (first < 0 || first > last || last > x.rank()) throw UserError("{} has too few axes", x.type().str());
  return {x.shape().begin() + first, x.shape().begin() + last};
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape shape;
  for (const Shape& part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

Value stacked(Values layers, int axis) {
  for (Value& layer : layers) layer = with_axis(layer, checked_axis(axis, layer.rank() + 1));
  return concat(layers, axis);
}

Importers shapes_importers() {
  return {
      {"Concat", moving(import_concat)},
      {"DepthToSpace", moving(depth_to_space)},
      {"Expand", moving(expand)},
      {"Flatten", moving(import_flatten)},
      {"Identity", [](const Call& call) { return Items{call.item(0)}; }},
      {"Reshape", moving(import_reshape)},
      {"Shape", shape_of},
      {"Size", [](const Call& call) { return Items{size_as(call.graph(), product(measured(call).shape()))}; }},
      {"SpaceToDepth", moving(space_to_depth)},
      {"Squeeze", moving(squeeze)},
      {"Tile", moving(tile)},
      {"Transpose", moving(import_transpose)},
      {"Unsqueeze", moving(unsqueeze)},
  };
}

}  // namespace planish::importer::onnx
