#include "ir/graph/narrow_groups.h"

#include <bit>

#include "ir/graph/ops.h"

namespace planish::ops {

bool has_narrow_groups(const graph::Node& conv, std::int64_t most) {
  // A row of the window's weights must stay in registers.
  constexpr std::int64_t kNarrowestWindow = 3;
  constexpr std::int64_t kWidestWindow = 7;
  if (conv.op != &kConv) return false;
  const Value weights = conv.inputs[1];
  if (weights.dtype() != ElementType::f32 || weights.stage() == graph::ValueStage::run ||
      !product(weights.shape()).is_constant())
    return false;
  const std::int64_t groups = conv.get(kGroupsAttr);
  const std::int64_t channels = weights.dim(-2).constant();
  const Window& window = conv.get(graph::kWindowAttr);
  return groups > 1 && channels > 1 && channels <= most && std::has_single_bit(static_cast<std::uint64_t>(channels)) &&
         weights.dim(-1) == groups * channels && window.kernel.back() >= kNarrowestWindow &&
         window.kernel.back() <= kWidestWindow;
}

}  // namespace planish::ops
