#include "compiler/passes/route_convolutions.h"

#include <array>

#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

bool suits_a_vendor(const Node& node) {
  if (node.op != &ops::kConv || node.stage != ValueStage::run || node.get(ops::kGroupsAttr) != 1) return false;
  const bool is_f32 = std::ranges::all_of(node.inputs, [](Value input) { return input.dtype() == ElementType::f32; });
  return is_f32 && node.get(kWindowAttr).dilations == Extents{1, 1} && node.inputs[0].dim(-1) != 0;
}

}  // namespace

std::string vendor_of_convolutions(DeviceKind device) {
  return std::array{"", "cudnn", "clblast", "mps"}.at(static_cast<int>(device));
}

GraphPtr route_convolutions(const Graph& graph, const std::string& vendor) {
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) {
    if (!suits_a_vendor(old)) return Value();
    return ops::gpu_conv2d(vendor, inputs[0], ops::transpose(inputs[1], {3, 0, 1, 2}), old.get(kWindowAttr));
  });
}

}  // namespace planish::passes
