#include "base/error.h"
#include "base/order.h"
#include "base/text.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

constexpr AttributeKey<Shape> kStartsAttr{"starts"};
constexpr AttributeKey<Extents> kStepsAttr{"steps"};
constexpr AttributeKey<Shape> kViewStridesAttr{"strides"};
constexpr AttributeKey<Dim> kViewOffsetAttr{"offset"};

/// How complicated the formula of a size is. Of two sizes that must be equal, the result takes the simpler.
int intricacy(const Dim& size) {
  int count = size.is_constant() ? 0 : 1;
  for (const Dim::Term& term : size.terms()) {
    for (const Dim::Factor& factor : term.factors) count += intricacy(factor->left) + intricacy(factor->right);
  }
  return count;
}

/// Converts each group of axes that holds the same elements on both sides by itself. A division across groups would
/// hide that the rows of a slice or a transposition are contiguous.
Shape index_before_reshape(const Node& node, const Shape& index) {
  const Shape& from = node.inputs[0].shape();
  const Shape& to = node.types[0].shape;
  Shape source;
  auto first = to.begin();
  const auto convert = [&](Shape::const_iterator from_end, Shape::const_iterator to_end) {
    const Shape group(index.begin() + (first - to.begin()), index.begin() + (to_end - to.begin()));
    const Shape part =
        unflatten(dot(group, dense_strides({first, to_end})), {from.begin() + std::ssize(source), from_end});
    source.insert(source.end(), part.begin(), part.end());
    first = to_end;
  };
  Dim held = 1;
  for (auto axis = from.begin(); from.end() - axis > 1; ++axis) {
    held *= *axis;
    Dim matched = 1;
    auto end = first;
    while (end != to.end() && matched != held) matched *= *end++;
    if (matched != held) continue;
    convert(axis + 1, end);
    held = 1;
  }
  convert(from.end(), to.end());
  return source;
}

const OpDef kAsStrided{
    .name = "as_strided",
    .kind = OpKind::view,
    .earliest_stage = ValueStage::run,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          const Strided source{call.size(kViewOffsetAttr), call.extents(kViewStridesAttr)};
          return std::vector{gather_elements(call.shape(), call.inputs[0], source)};
        },
    .source_index = [](const Node& node, const Shape& index) -> Shape {
      return {node.get(kViewOffsetAttr) + dot(index, node.get(kViewStridesAttr))};
    },
};

}  // namespace

const OpDef kSlice{
    .name = "slice",
    .kind = OpKind::view,
    .treats_axes_alike = true,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          if (element_count(call.shape()) == 0) return std::vector{HostTensor(call.inputs[0].dtype(), call.shape())};
          Strided source = Strided::dense(call.inputs[0].shape());
          source.offset = source.at(call.extents(kStartsAttr));
          const auto& steps = call.node.get(kStepsAttr);
          for (std::size_t axis = 0; axis < steps.size(); ++axis) source.strides[axis] *= steps[axis];
          return std::vector{gather_elements(call.shape(), call.inputs[0], source)};
        },
    .source_index =
        [](const Node& node, const Shape& index) {
          Shape source = node.get(kStartsAttr);
          for (std::size_t axis = 0; axis < source.size(); ++axis) {
            source[axis] += index[axis] * node.get(kStepsAttr)[axis];
          }
          return source;
        },
};

const OpDef kBroadcast{
    .name = "broadcast",
    .kind = OpKind::view,
    .treats_axes_alike = true,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) { return std::vector{broadcast_elements(call.inputs[0], call.shape())}; },
    .source_index = [](const Node& node, const Shape& index) { return broadcast_index(node.inputs[0].shape(), index); },
};

const OpDef kReshape{
    .name = "reshape",
    .kind = OpKind::view,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) { return std::vector{call.inputs[0].reshaped(call.shape())}; },
    .source_index = index_before_reshape,
};

const OpDef kTranspose{
    .name = "transpose",
    .kind = OpKind::view,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      return {{node.inputs[0].dtype(), permuted(node.inputs[0].shape(), node.get(kOrderAttr))}};
    },
    .reference =
        [](const ReferenceCall& call) {
          const Extents strides = permuted(Strided::dense(call.inputs[0].shape()).strides, call.node.get(kOrderAttr));
          return std::vector{gather_elements(call.shape(), call.inputs[0], {0, strides})};
        },
    .source_index = [](const Node& node,
                       const Shape& index) { return permuted(index, inverse_order(node.get(kOrderAttr))); },
};

Value reshape(Value x, const Shape& shape) {
  const std::string message = fmt::format("cannot reshape {} to [{}]", x.type().str(), join(shape, ","));
  for (const Dim& extent : shape) x.graph().require_at_most(0, extent, message);
  x.graph().require_equal(product(x.shape()), product(shape), message);
  if (x.is(kReshape)) x = x.node().inputs[0];
  return x.shape() == shape ? x : x.graph().add({&kReshape, {x}, {{kShapeAttr, shape}}}).output();
}

Value transpose(Value x, const Extents& order) {
  if (!std::ranges::is_permutation(order, identity_order(x.rank()))) {
    throw UserError("[{}] is not an order of the axes of {}", join(order, ","), x.type().str());
  }
  if (x.is(kTranspose)) return transpose(x.node().inputs[0], permuted(x.node().get(kOrderAttr), order));
  return std::ranges::is_sorted(order) ? x : x.graph().add({&kTranspose, {x}, {{kOrderAttr, order}}}).output();
}

Value slice(Value x, int axis, const Dim& start, const Dim& count, std::int64_t step) {
  if (start == 0 && count == x.dim(axis) && step == 1) return x;
  PLANISH_CHECK(axis >= 0 && axis < x.rank());
  if (start.is_constant() && count.is_constant() && count.constant() > 0 && x.dim(axis).is_constant()) {
    const std::int64_t last = (start + (count - 1) * step).constant();
    if (std::min(start.constant(), last) < 0 || std::max(start.constant(), last) >= x.dim(axis).constant())
      throw UserError("axis {} of {} has no positions {} to {}", axis, x.type().str(), start, last);
  }
  Shape starts(x.rank(), 0);
  Shape shape = x.shape();
  Extents steps(x.rank(), 1);
  starts[axis] = start;
  shape[axis] = count;
  steps[axis] = provably_at_most(count, 1) ? 1 : step;
  return x.graph().add({&kSlice, {x}, {{kStartsAttr, starts}, {kStepsAttr, steps}, {kShapeAttr, shape}}}).output();
}

Value broadcast(Value x, const Shape& shape) {
  x = ready_to_broadcast(with_rank(x, static_cast<int>(shape.size())), shape);
  const Shape result = broadcast_shape(x.graph(), x.shape(), shape);
  return result == x.shape() ? x : x.graph().add({&kBroadcast, {x}, {{kShapeAttr, result}}}).output();
}

Value as_strided(Value x, const Shape& shape, const Shape& strides, const Dim& offset) {
  PLANISH_CHECK(x.rank() == 1 && strides.size() == shape.size());
  return x.graph()
      .add({&kAsStrided, {x}, {{kShapeAttr, shape}, {kViewStridesAttr, strides}, {kViewOffsetAttr, offset}}})
      .output();
}

Value with_rank(Value x, int rank) {
  if (x.rank() >= rank) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, shape);
}

Value ready_to_broadcast(Value x, const Shape& shape) {
  for (int back = 1; back <= std::min<std::int64_t>(x.rank(), std::ssize(shape)); ++back) {
    const Dim extent = x.dim(-back);
    const Dim& other = shape[shape.size() - back];
    if (extent.is_constant() || !provably_at_most(extent, 1) || provably_at_most(other, 1)) continue;
    x.graph().require_at_most(min(other, 1), extent, fmt::format("cannot broadcast an empty axis to {}", other));
    x = slice(x, x.rank() - back, 0, 1);
  }
  return x;
}

Shape broadcast_shape(Graph& graph, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  for (std::size_t back = 1; back <= other.size(); ++back) {
    Dim& extent = result[result.size() - back];
    const Dim& given = other[other.size() - back];
    if (given == 1 || given == extent) continue;
    if (extent != 1) {
      graph.require_equal(extent, given,
                          fmt::format("the shapes [{}] and [{}] do not match", join(a, ","), join(b, ",")));
    }
    if (extent == 1 || intricacy(given) < intricacy(extent)) extent = given;
  }
  return result;
}

Shape broadcast_index(const Shape& shape, Shape index) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) index[axis] = 0;
  }
  return index;
}

Value with_axis(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value without_axis(Value x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return reshape(x, shape);
}

Value along(Value x, int axis, int rank) {
  Shape shape(rank, 1);
  shape.at(axis) = product(x.shape());
  return reshape(x, shape);
}

Value flatten(Value x) { return reshape(x, {product(x.shape())}); }

Value move_axis(Value x, int from, int to) {
  Order order = identity_order(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value reverse(Value x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value pick(Value x, int axis, const Dim& position) { return without_axis(slice(x, axis, position, 1), axis); }

}  // namespace planish::ops
