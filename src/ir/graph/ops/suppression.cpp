// Non-maximum suppression of boxes.
#include "base/error.h"
#include "ir/graph/ranking.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

/// The reference computes in f32 as the kernels do, since the last bit of an overlap can decide what is picked.
struct ReferenceBox {
  ReferenceBox(std::span<const float> numbers, bool from_centres) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      low[axis] = from_centres ? a - b / 2 : -greater_of(-a, -b);
      high[axis] = from_centres ? a + b / 2 : greater_of(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  float intersection_over_union(const ReferenceBox& other) const {
    const auto overlap = [&](int axis) {
      return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    };
    const float shared = overlap(0) * overlap(1);
    return shared / (area() + other.area() - shared);
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

std::vector<HostTensor> suppress_reference(const ReferenceCall& call) {
  std::vector<HostTensor> operands = call.inputs;
  for (HostTensor& operand : operands) operand = convert(operand, ElementType::f32);
  const Extents shape = call.shape();
  const std::int64_t count = operands[0].shape()[1];
  const float iou_threshold = operands[2].values<float>()[0];
  HostTensor result(ElementType::i64, shape);
  std::ranges::fill(result.mutable_values<std::int64_t>(), -1);
  for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const std::span<const float> scores = operands[1].values<float>().subspan(row * count, count);
    std::vector<std::int64_t> candidates;
    for (std::int64_t i = 0; i < count; ++i) {
      if (operands.size() > 3 ? scores[i] > operands[3].values<float>()[0] : !std::isnan(scores[i]))
        candidates.push_back(i);
    }
    std::ranges::sort(candidates, {}, [&](std::int64_t i) { return std::pair(-scores[i], i); });
    std::vector<ReferenceBox> picked;
    for (const std::int64_t i : candidates) {
      if (std::ssize(picked) == shape[2]) break;
      const ReferenceBox box(operands[0].values<float>().subspan(4 * (row / shape[1] * count + i), 4),
                             call.node.get(kFromCentresAttr));
      const auto hides = [&](const ReferenceBox& other) { return box.intersection_over_union(other) > iou_threshold; };
      if (std::ranges::any_of(picked, hides)) continue;
      result.mutable_values<std::int64_t>()[row * shape[2] + std::ssize(picked)] = i;
      picked.push_back(box);
    }
  }
  return {result};
}

}  // namespace

const OpDef kSuppress{.name = "suppress",
                      .kind = OpKind::opaque,
                      .earliest_stage = ValueStage::run,
                      .infer = declared_type,
                      .reference = suppress_reference};

Suppression Suppression::of(const Node& node) {
  const std::vector<Value>& inputs = node.inputs;
  return {inputs[0], inputs[1], inputs[2], inputs.size() > 3 ? inputs[3] : Value(), node.get(kFromCentresAttr)};
}

Value suppress(const Suppression& operands, const Dim& most) {
  const Value scores = operands.scores;
  std::vector inputs{operands.boxes, scores, operands.iou_threshold};
  if (operands.score_threshold) inputs.push_back(operands.score_threshold);
  for (const Value input : inputs) PLANISH_CHECK(input.dtype() == ElementType::f32);
  PLANISH_CHECK((operands.boxes.shape() == Shape{scores.dim(0), scores.dim(2), 4}));
  const Attributes attributes{{kElementTypeAttr, ElementType::i64},
                              {kShapeAttr, Shape{scores.dim(0), scores.dim(1), most}},
                              {kFromCentresAttr, operands.from_centres}};
  return scores.graph().add({&kSuppress, inputs, attributes}).output();
}

}  // namespace planish::ops
