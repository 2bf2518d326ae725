// Sorting and selecting. Most results have a size that depends on the data.
#include "import/onnx/ops/families.h"
#include "ir/graph/compaction.h"

namespace planish::importer::onnx {
namespace {

Value any(Value x, const Extents& axes) { return reduce(Reduction::max, x, axes); }

/// A row of coordinates for each axis of `shape`.
Values coordinates_of(Value positions, const Shape& shape) {
  Values rows(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const Value extent = size_as(positions.graph(), shape[axis]);
    rows[axis] = axis == 0 ? positions : positions - positions / extent * extent;
    positions = positions / extent;
  }
  return rows;
}

Items non_zero(const Call& call) {
  const Value x = call.input(0);
  const Value positions = true_positions(flatten(cast(x, ElementType::boolean)));
  if (x.rank() == 0) return {filled(call.graph(), ElementType::i64, {0, positions.dim(0)}, 0)};
  return {stacked(coordinates_of(positions, x.shape()), 0)};
}

Items compress(const Call& call) {
  const Value x = call.has_attribute("axis") ? call.input(0) : flatten(call.input(0));
  const int axis = call.axis(x.rank(), 0);
  return {gather(x, checked_positions(true_positions(call.input(1, 1)), x.dim(axis)), axis)};
}

Items top_k(const Call& call) {
  const int axis = call.axis(call.input(0).rank(), -1);
  const int last = call.input(0).rank() - 1;
  const Value x = move_axis(call.input(0), axis, last);
  const Dim count = call.size("k", 1);
  call.graph().require_at_most(count, x.dim(last), fmt::format("cannot take {} elements of {}", count, x.dim(last)));
  // Sorting backwards keeps equal elements in their order, and makes NaN the largest, as PyTorch does.
  const Value ranking = call.flag("largest", true)
                            ? size_as(call.graph(), x.dim(last) - 1) - reverse(argsort(reverse(x, last)), last)
                            : argsort(x);
  const Value order = slice(ranking, last, 0, count);
  return {move_axis(take(x, order, last), last, axis), move_axis(order, last, axis)};
}

/// The lexicographic order of the rows, by stable sorts from the last column to the first.
Value lexical_order(Value rows) {
  if (rows.dim(1) == 1) return argsort(flatten(rows));
  const auto refine = [&](Region& region, const Dim& number, const Values& order) {
    const Value column = pick(region(rows), 1, rows.dim(1) - 1 - number);
    return Iteration{{gather(order[0], argsort(gather(column, order[0])))}};
  };
  return repeat(rows.graph(), rows.dim(1), {iota(rows.graph(), rows.dim(0))}, refine)[0];
}

Items unique(const Call& call) {
  Graph& graph = call.graph();
  const Value x = call.has_attribute("axis") ? call.input(0) : flatten(call.input(0));
  const int axis = call.axis(x.rank(), 0);
  const Value leading = move_axis(x, axis, 0);
  const Value rows = reshape(leading, {x.dim(axis), product(leading.shape(), 1)});
  const Value order = lexical_order(rows);
  const Value places = iota(graph, x.dim(axis));
  const Value differs = logical_not(equal(gather(rows, order), gather(rows, gather(order, places - 1))));
  const Value is_first = equal(places, 0) | flatten(any(differs, {1}));
  const Value starts = true_positions(is_first);

  Value firsts = gather(order, starts);
  Value counts = slice(concat({starts, sizes(graph, {x.dim(axis)})}, 0), 0, 1, starts.dim(0)) - starts;
  Value inverse = scatter(places, order, cumulative(Reduction::sum, cast(is_first, ElementType::i64), 0) - 1);
  if (!call.flag("sorted", true)) {
    const Value by_appearance = argsort(firsts);
    firsts = gather(firsts, by_appearance);
    counts = gather(counts, by_appearance);
    inverse = gather(argsort(by_appearance), inverse);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

/// Four tensors of [batch, 1, boxes]: the boxes' low edges on both axes, and then their high edges.
Values box_edges(Value boxes, bool from_centres) {
  Values edges(4);
  for (int axis = 0; axis < 2; ++axis) {
    const Value a = with_axis(pick(boxes, 2, axis), 1);
    const Value b = with_axis(pick(boxes, 2, axis + 2), 1);
    edges[axis] = from_centres ? a - b / 2 : minimum(a, b);
    edges[axis + 2] = from_centres ? a + b / 2 : maximum(a, b);
  }
  return edges;
}

Value intersection_over_union(const Values& a, const Values& b) {
  const auto area = [](const Values& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto overlap = [&](int axis) { return relu(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis])); };
  const Value shared = overlap(0) * overlap(1);
  return shared / (area(a) + area(b) - shared);
}

/// Each iteration picks the best box that is left, for all images and classes at once.
Items non_max_suppression(const Call& call) {
  const Value scores = call.input(1, 3);
  const Value boxes = reshape(call.input(0, 3), {scores.dim(0), scores.dim(2), 4});
  const Values edges = box_edges(boxes, call.flag("center_point_box"));
  const Dim most = min(call.has_input(2) ? measure(call.input(2)) : 0, scores.dim(2));
  const Value most_overlap = call.has_input(3) ? as_scalar(call.input(3)) : scalar_like(scores, 0);
  check(logical_not(less(most_overlap, 0) | less(1, most_overlap)), "iou_threshold must be from 0 to 1");
  const Value candidates = call.has_input(4) ? less(as_scalar(call.input(4)), scores) : equal(scores, scores);

  const auto choose = [&](Region& region, const Dim&, const Values& carried) {
    const Value left = carried[0];
    const Value best =
        argmax(select(left, maximum(region(scores), std::numeric_limits<float>::lowest()), -INFINITY), 2);
    Values every;
    Values chosen;
    for (const Value edge : edges) chosen.push_back(take(every.emplace_back(region(edge)), best, 2));
    const Value goes = less(region(most_overlap), intersection_over_union(every, chosen)) |
                       equal(iota(region.graph(), scores.dim(2)), best);
    const Value stays = left & logical_not(goes);
    return Iteration{{stays}, {without_axis(select(any(left, {2}), best, -1), 2)}, any(stays, {0, 1, 2})};
  };
  const Value picks = move_axis(repeat(call.graph(), most, {candidates}, choose)[1], 0, 2);
  const Value positions = true_positions(less(-1, flatten(picks)));
  Values columns = coordinates_of(positions, picks.shape());
  columns[2] = gather(flatten(picks), positions);
  return {stacked(columns, 1)};
}

}  // namespace

Value true_positions(Value mask) { return compact(mask, measure(sum(cast(mask, ElementType::i64), {0}))); }

Importers ordering_importers() {
  return {
      {"Compress", moving(compress)},
      {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace planish::importer::onnx
