#include "ir/graph/resample.h"

#include <utility>

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

namespace {

/// For each axis, its number of taps, or 0 if it is not resampled.
constexpr AttributeKey<Shape> kTapsAttr{"taps"};
/// For each axis, which operand has its positions, or 0. Its weights are the next operand, if the node has weights.
constexpr AttributeKey<Extents> kTablesAttr{"tables"};
constexpr AttributeKey<bool> kWeightedAttr{"weighted"};

/// Resamples one axis. `weights` is in f64, as `x` then is, or null. The arithmetic rounds to `dtype`.
HostTensor resampled_along(const HostTensor& x, int axis, std::int64_t outputs, const HostTensor& positions,
                           const HostTensor* weights, ElementType dtype) {
  const auto narrowed = [=](double number) { return dtype == ElementType::f32 ? static_cast<float>(number) : number; };
  Extents shape = x.shape();
  const std::int64_t length = std::exchange(shape[axis], outputs);
  HostTensor result(x.dtype(), shape);
  if (result.size() == 0) return result;
  const std::int64_t inner = element_count(Extents(shape.begin() + axis + 1, shape.end()));
  const std::int64_t bytes = inner * size_of(x.dtype());
  const std::span<const std::int64_t> places = positions.values<std::int64_t>();
  for (std::int64_t row = 0; row * inner < result.size(); ++row) {
    for (std::int64_t entry = row % outputs; entry < std::ssize(places); entry += outputs) {
      const std::int64_t from = row / outputs * length + std::clamp<std::int64_t>(places[entry], 0, length - 1);
      if (!weights) {
        std::copy_n(x.buffer().data() + from * bytes, bytes, result.mutable_data() + row * bytes);
        continue;
      }
      const std::span<double> sums = result.mutable_values<double>().subspan(row * inner, inner);
      const std::span<const double> terms = x.values<double>().subspan(from * inner, inner);
      const double weight = weights->values<double>()[entry];
      for (std::int64_t i = 0; i < inner; ++i)
        sums[i] = narrowed((entry < outputs ? -0.0 : sums[i]) + narrowed(terms[i] * weight));
    }
  }
  return result;
}

std::vector<HostTensor> resample_reference(const ReferenceCall& call) {
  const bool is_weighted = call.node.get(kWeightedAttr);
  const Extents& tables = call.node.get(kTablesAttr);
  const Extents shape = call.shape();
  if (element_count(shape) == 0) return {HostTensor(call.dtype(), shape)};
  HostTensor x = is_weighted ? in_f64(call.inputs[0]) : call.inputs[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (tables.at(axis) == 0) continue;
    const HostTensor weights = is_weighted ? in_f64(call.inputs.at(tables[axis] + 1)) : x;
    x = resampled_along(x, axis, shape.at(axis), convert(call.inputs.at(tables[axis]), ElementType::i64),
                        is_weighted ? &weights : nullptr, call.dtype());
  }
  return {x};
}

/// An element of the operand after it is resampled along `axes`.
PrimExpr resampled_element(const Node& node, Elements& elements, std::span<const ResampleTaps> axes,
                           const Shape& index) {
  constexpr std::int64_t kMostUnrolledTaps = 4;
  const Value x = node.inputs[0];
  const ElementType dtype = node.types[0].dtype;
  if (axes.empty()) return loop::cast(elements.read(x, index), dtype);
  const ResampleTaps& taps = axes.back();
  const auto term = [&](Elements& inner, const Shape& tap) {
    const Shape entry = taps.entry(tap[0], index[taps.axis]);
    const PrimExpr position = inner.read(taps.positions, entry);
    Shape source = index;
    source[taps.axis] = inner.index(loop::maximum(loop::minimum(position, x.dim(taps.axis) - 1), Dim(0)));
    const PrimExpr value = resampled_element(node, inner, axes.first(axes.size() - 1), source);
    return taps.weights ? value * inner.read(taps.weights, entry) : value;
  };
  if (!taps.count.is_constant() || taps.count.constant() > kMostUnrolledTaps)
    return elements.reduce(Reduction::sum, dtype, {taps.count}, term);
  PrimExpr total = term(elements, {0});
  for (std::int64_t tap = 1; tap < taps.count.constant(); ++tap) total = total + term(elements, {tap});
  return total;
}

}  // namespace

const OpDef kResample{
    .name = "resample",
    .kind = OpKind::lookup,
    .treats_axes_alike = true,
    .infer = declared_type,
    .reference = resample_reference,
    .element = [](const Node& node, Elements& elements,
                  const Shape& index) { return resampled_element(node, elements, ResampleTaps::of(node), index); },
};

std::vector<ResampleTaps> ResampleTaps::of(const Node& node) {
  std::vector<ResampleTaps> axes;
  for (int axis = 0; axis < node.output().rank(); ++axis) {
    const std::int64_t table = node.get(kTablesAttr)[axis];
    if (table == 0) continue;
    axes.push_back({axis, node.get(kTapsAttr)[axis], node.output().dim(axis), node.inputs[table],
                    node.get(kWeightedAttr) ? node.inputs[table + 1] : Value()});
  }
  return axes;
}

Shape ResampleTaps::entry(const Dim& tap, const Dim& output) const {
  Shape index(positions.rank(), 0);
  index[axis] = tap * outputs + output;
  return index;
}

bool copies_whole_rows(const Node& node) {
  constexpr std::int64_t kShortestRow = 16;
  return !node.get(kWeightedAttr) && node.get(kTablesAttr).back() == 0 &&
         node.graph->typical(node.output().dim(-1)) >= kShortestRow;
}

Value resample(Value x, const std::vector<ResampledAxis>& axes) {
  const Value weights = axes.at(0).weights;
  std::vector inputs{x};
  Shape shape = x.shape();
  Shape taps(x.rank(), 0);
  Extents tables(x.rank(), 0);
  for (const ResampledAxis& each : axes) {
    PLANISH_CHECK(weights ? each.weights.shape() == each.positions.shape() : each.positions.dim(0) == 1);
    taps[each.axis] = each.positions.dim(0);
    shape[each.axis] = each.positions.dim(1);
    tables[each.axis] = std::ssize(inputs);
    inputs.push_back(along(each.positions, each.axis, x.rank()));
    if (weights) inputs.push_back(along(each.weights, each.axis, x.rank()));
  }
  for (const ResampledAxis& each : axes)
    x.graph().require_at_most(min(product(shape), 1), x.dim(each.axis), "cannot index into an empty axis");
  const Attributes attributes{{kElementTypeAttr, (weights ? weights : x).dtype()},
                              {kShapeAttr, shape},
                              {kTapsAttr, taps},
                              {kTablesAttr, tables},
                              {kWeightedAttr, static_cast<bool>(weights)}};
  return x.graph().add({&kResample, inputs, attributes}).output();
}

}  // namespace planish::ops
