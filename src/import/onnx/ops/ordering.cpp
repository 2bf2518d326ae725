// Sorting and selecting. Most results have a size that depends on the data.
#include "import/onnx/ops/families.h"
#include "ir/graph/compaction.h"
#include "ir/graph/ranking.h"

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

Items import_top_k(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), -1);
  const Value order = top_k(x, axis, call.size("k", 1), call.flag("largest", true));
  return {take(x, order, axis), order};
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

Items non_max_suppression(const Call& call) {
  const auto threshold = [&](std::size_t input) { return cast(as_scalar(call.input(input)), ElementType::f32); };
  const Value scores = cast(call.input(1, 3), ElementType::f32);
  const Suppression operands{
      .boxes = reshape(cast(call.input(0, 3), ElementType::f32), {scores.dim(0), scores.dim(2), 4}),
      .scores = scores,
      .iou_threshold = call.has_input(3) ? threshold(3) : scalar_like(scores, 0),
      .score_threshold = call.has_input(4) ? threshold(4) : Value(),
      .from_centres = call.flag("center_point_box")};
  check(logical_not(less(operands.iou_threshold, 0) | less(1, operands.iou_threshold)),
        "iou_threshold must be from 0 to 1");
  Dim most = min(call.has_input(2) ? measure(call.input(2)) : 0, scores.dim(2));
  // Exporters write "no limit" as a huge number. The count of boxes above the score threshold is a tighter limit, and
  // finding it costs less than filling and searching a result with a place for every box.
  constexpr std::int64_t kFewPlaces = 512;
  if (operands.score_threshold && !provably_at_most(most, kFewPlaces)) {
    const Value candidates = sum(cast(less(operands.score_threshold, scores), ElementType::i32), {2});
    most = min(most, measure(reduce(Reduction::max, candidates, {0, 1})));
  }
  const Value picks = suppress(operands, most);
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
      {"TopK", import_top_k},
      {"Unique", unique},
  };
}

}  // namespace planish::importer::onnx
