// Weights whose range the compiled code relies on.
#include <cmath>

#include "base/error.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

/// The least and the greatest value allowed, as f64[2].
constexpr AttributeKey<HostTensor> kBoundsAttr{"range"};

/// Widens a piece at a time, which stays in the cache.
std::optional<double> first_outside(const HostTensor& tensor, double low, double high) {
  std::array<double, 1024> wide{};
  for (std::int64_t done = 0; done < tensor.size(); done += std::ssize(wide)) {
    const std::span values = std::span(wide).first(std::min<std::size_t>(wide.size(), tensor.size() - done));
    convert_elements(tensor.dtype(), tensor.buffer().data() + done * size_of(tensor.dtype()), ElementType::f64,
                     std::as_writable_bytes(values).data(), values.size());
    const auto is_outside = [&](double x) { return x < low || x > high || std::isnan(x); };
    // Counting has no early exit, so it is vectorised.
    if (std::ranges::count_if(values, is_outside) > 0) return *std::ranges::find_if(values, is_outside);
  }
  return std::nullopt;
}

}  // namespace

const OpDef kBounded{
    .name = "bounded",
    .kind = OpKind::map,
    .infer = declared_type,
    .reference =
        [](const ReferenceCall& call) {
          const std::span<const double> range = call.node.get(kBoundsAttr).values<double>();
          if (const std::optional<double> stray = first_outside(call.inputs[0], range[0], range[1])) {
            throw UserError(
                "node '{}' was compiled for weights from {:g} to {:g}, but these hold {:g}; compile this model rather "
                "than pack it",
                call.node.label, range[0], range[1], *stray);
          }
          return call.inputs;
        },
};

bool is_within(Value x, double low, double high) {
  // Moving the elements would cost more than looking at them.
  while (x.is(kTranspose) || x.is(kReshape)) x = x.node().inputs[0];
  return !first_outside(precompute(x), low, high);
}

Value bounded(Value x, double low, double high) {
  PLANISH_CHECK(x.stage() != ValueStage::run);
  return x.graph()
      .add({&kBounded, {x}, {{kBoundsAttr, HostTensor::of<double>(ElementType::f64, {2}, {low, high})}}})
      .output();
}

}  // namespace planish::ops
