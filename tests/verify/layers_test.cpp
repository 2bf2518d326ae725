#include "verify/layers.h"

#include "ir/graph/arithmetic.h"
#include "ir/loop/convert.h"
#include "support/guarded_run.h"

namespace planish::test {
namespace {

using namespace graph;
using loop::PrimExpr;

/// Each has the reference of the primitive that it copies, and generates wrong code.
OpDef miscompiled(OpDef op, decltype(OpDef::element) element) {
  op.element = element;
  return op;
}

const OpDef& conv_with_wrong_pad() {
  static const OpDef kOp = miscompiled(ops::kConv, [](const Node& node, Elements& elements, const Shape& index) {
    Node shifted = node;
    Window window = node.get(graph::kWindowAttr);
    window.pads_before[1] = 0;
    shifted.attributes.set(graph::kWindowAttr, window);
    return ops::kConv.element(shifted, elements, index);
  });
  return kOp;
}

const OpDef& add_without_bias() {
  static const OpDef kOp = miscompiled(ops::kAdd, [](const Node& node, Elements& elements, const Shape& index) {
    return elements.read(node.inputs[0], index);
  });
  return kOp;
}

/// The mildest form: the sum is rounded only once.
const OpDef& conv_with_bf16_sums() {
  static const OpDef kOp = miscompiled(ops::kConv, [](const Node& node, Elements& elements, const Shape& index) {
    const PrimExpr narrow =
        loop::convert(elements.builder(), ops::kConv.element(node, elements, index), ElementType::bf16);
    return loop::convert(elements.builder(), narrow, ElementType::f32);
  });
  return kOp;
}

struct Fault {
  const OpDef* conv = &ops::kConv;
  const OpDef* add = &ops::kAdd;
  Window window = Window::square(2, 3, 1, 1);
};

constexpr int kLayers = 3;

Case network(int faulty_layer = -1, const Fault& planted = {}) {
  Case made(1);
  Value x = made.input({1, 9, 9, 32});
  for (int layer = 0; layer < kLayers; ++layer) {
    const Fault fault = layer == faulty_layer ? planted : Fault();
    made.graph->label = fmt::format("conv{}", layer);
    x = made.graph
            ->add({fault.conv,
                   {x, made.weight({3, 3, 32, 32}, 0.1)},
                   {{kWindowAttr, fault.window}, {ops::kGroupsAttr, 1}}})
            .output();
    const Value bias = ops::with_rank(made.weight({32}, 0.01), 4);
    x = ops::relu(fault.add ? made.graph->add({fault.add, {x, bias}}).output() : x);
  }
  made.output(x);
  return made;
}

/// `compiled` stands for what the passes made of `source`.
std::vector<std::string> blamed(const Case& source, const Case& compiled, const kernels::KernelOptions& code,
                                bool suspects_passes = false) {
  std::vector<std::string> names;
  const compiler::Options options{code};
  for (const verify::LayerVerdict& layer : verify::judge_layers(
           *source.graph, compiler::optimize(*compiled.graph, options), options, source.inputs, 1, suspects_passes)) {
    if (!layer.objection.empty()) names.push_back(layer.name);
  }
  return names;
}

TEST(Layers, OnlyTheKernelWithTheFaultIsBlamed) {
  // The tuned generators would not ask the primitives for their code.
  const kernels::KernelOptions plain{.target = find_target("native"), .level = 1};
  for (const Fault& fault :
       {Fault{.conv = &conv_with_wrong_pad()}, {.add = &add_without_bias()}, {.conv = &conv_with_bf16_sums()}}) {
    for (int layer = 0; layer < kLayers; ++layer) {
      const Case made = network(layer, fault);
      EXPECT_EQ(blamed(made, made, plain), std::vector{fmt::format("conv{}", layer)});
    }
  }
}

TEST(Layers, WinogradsLooserBoundStillShowsADroppedBias) {
  const Case made = network(1, {.add = &add_without_bias()});
  EXPECT_EQ(blamed(made, made, {find_target("native")}), std::vector<std::string>{"conv1"});
}

TEST(Layers, AFaultInsideBandsIsTracedToItsKernels) {
  Case made(1);
  made.graph->label = "conv";
  const Value layer = made.conv(made.input({1, 12, 4, 2}), 16, Window::square(2, 1));
  const Value biased = made.graph->add({&add_without_bias(), {layer, made.weight({1, 1, 1, 16})}}).output();
  made.graph->label = "pool";
  made.output(ops::pool(Reduction::max, biased, Window::square(2, 2, 2)));
  kernels::KernelOptions small_cache{find_target("native")};
  small_cache.target.l2_bytes = 2600;
  EXPECT_EQ(blamed(made, made, small_cache), std::vector<std::string>(3, "conv"));
}

TEST(Layers, AFaultOfThePassesIsTracedToItsLayer) {
  const kernels::KernelOptions tuned{find_target("native")};
  for (const Fault& fault : {Fault{.add = nullptr}, {.window = {{3, 3}, {1, 1}, {1, 1}, {1, 0}, {1, 2}}}}) {
    for (int layer = 0; layer < kLayers; ++layer)
      EXPECT_EQ(blamed(network(), network(layer, fault), tuned, true), std::vector{fmt::format("conv{}", layer)});
  }
  EXPECT_TRUE(blamed(network(), network(), tuned, true).empty());
}

/// An RMS norm in f16 of numbers whose squares overflow that type.
Case half_norm(bool rounds_each_node) {
  Case made(1);
  const auto step = [&](const char* label, const std::function<Value()>& build) {
    made.graph->label = label;
    return rounds_each_node ? ops::rounded(build()) : build();
  };
  const Value given = made.input({4, 64}, ElementType::f16);
  const Value x = step("large", [&] { return given * 1024; });
  const Value squares = step("squares", [&] { return x * x; });
  const Value size = step("size", [&] { return ops::sqrt(ops::mean(squares, {1})); });
  made.output(step("normalised", [&] { return x / size; }));
  return made;
}

TEST(Layers, RoundingHalvesBetweenOperatorsIsTracedToItsLayer) {
  const kernels::KernelOptions tuned{find_target("native")};
  EXPECT_TRUE(blamed(half_norm(false), half_norm(false), tuned, true).empty());
  EXPECT_EQ(blamed(half_norm(false), half_norm(true), tuned, true), std::vector<std::string>{"normalised"});
}

TEST(Layers, RandomNetworksRaiseNoAlarm) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Case made = random_network(seed);
    EXPECT_EQ(blamed(made, made, {find_target("native")}), std::vector<std::string>()) << "seed " << seed;
  }
}

}  // namespace
}  // namespace planish::test
