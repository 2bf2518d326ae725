#include <gtest/gtest.h>

#include "base/error.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/ops.h"

namespace planish::graph {

TEST(Graph, KeepsFreeSizesAsExpressions) {
  Graph graph;
  const Value x = graph.add_input("x", {ElementType::f32, {Dim::symbol("n"), Dim::symbol("h"), 8}});
  graph.label = "pool";
  graph.add_output("y", ops::pool(Reduction::max, x, Window::square(1, 3, 2, 1)));
  verify(graph);
  EXPECT_EQ(print(graph), R"(require 1 <= h
%x: f32[n,h,8] = input
%0: f32[n,(h + 1)/2,8] = pool(%x, kind=max, window={3 stride 2 pad 1/1})  # pool
output y = %0
)");
  // Stored recipes hold hashes of this form.
  EXPECT_EQ(print_in_full(graph), R"(require h - 1 >= 0
%0: f32[n,h,8] = input(dtype=f32, name="x", shape=[n,h,8])
%1: f32[n,(h + 1)/2,8] = pool(%0, kind="max", window={3 stride 2 pad 1/1})  # pool
output "y" = %1
)");
  EXPECT_THROW(interpret(graph, {HostTensor(ElementType::f32, {1, 0, 8})}), UserError);
}

TEST(Attributes, ComeBackWithTheTypeOfTheirKey) {
  constexpr AttributeKey<double> kScale{"scale"};
  constexpr AttributeKey<Dim> kLength{"length"};
  constexpr AttributeKey<bool> kCausal{"causal"};
  const Attributes attributes{
      {kScale, 0.1}, {kLength, Dim::symbol("n") + 1}, {kCausal, false}, {kReductionAttr, Reduction::product}};
  EXPECT_EQ(attributes.get(kScale), 0.1);
  EXPECT_EQ(attributes.get(kLength).str(), "n + 1");
  EXPECT_FALSE(attributes.get(kCausal));
  EXPECT_EQ(attributes.get(kReductionAttr), Reduction::product);
  EXPECT_FALSE(attributes.has(kAxisAttr));
  EXPECT_THROW(attributes.get(kAxisAttr), InternalError);
  EXPECT_THROW(Attributes::from_stored({{"kind", "median"}}).get(kReductionAttr), UserError);
  static_assert(!std::is_constructible_v<Attributes::KeyedValue, decltype(kWindowAttr), double>);
}

TEST(Graph, KnowsWhenEachValueCanBeComputed) {
  Graph graph;
  const Value x = graph.add_input("x", {ElementType::f32, {Dim::symbol("n")}});
  const Value two = ops::scalar_like(x, 2);
  const Value weight =
      ops::parameter(graph, "w", ElementType::f32, {}, [] { return HostTensor::of<float>(ElementType::f32, {}, {3}); });
  EXPECT_EQ(ops::sqrt(two).stage(), ValueStage::constant);
  EXPECT_EQ(ops::mul(two, weight).stage(), ValueStage::parameter);
  EXPECT_EQ(ops::broadcast(two, x.shape()).stage(), ValueStage::run);
  EXPECT_EQ(precompute(ops::mul(two, weight)).values<float>()[0], 6);
}

TEST(Graph, FoldsArithmeticOnShapes) {
  Graph graph;
  const Dim n = Dim::symbol("n");
  const Value x = graph.add_input("x", {ElementType::i64, {n, 6}});
  const Value shape = ops::sizes(graph, x.shape());
  const Value halves = ops::div(ops::add(shape, ops::scalar_like(shape, 1)), ops::scalar_like(shape, 2));
  EXPECT_EQ(known_sizes(ops::concat({ops::slice(halves, 0, 1, 2, -1), shape}, 0)), (Shape{3, (n + 1) / 2, n, 6}));
  EXPECT_FALSE(known_sizes(ops::slice(x, 0, 0, 1)));
}

TEST(Interpreter, RoundsEachFloatToItsTypeAndWrapsIntegers) {
  Graph graph;
  const Value real = graph.add_input("real", {ElementType::f32, {}});
  const Value byte = graph.add_input("byte", {ElementType::i8, {}});
  graph.add_output("lost", ops::sub(ops::add(real, ops::scalar_like(real, 1)), real));
  graph.add_output("wrapped", ops::div(ops::add(byte, byte), ops::scalar_like(byte, 2)));
  const std::vector<HostTensor> results = interpret(graph, {HostTensor::of<float>(ElementType::f32, {}, {1e9F}),
                                                            HostTensor::of<std::int8_t>(ElementType::i8, {}, {100})});
  EXPECT_EQ(results[0].values<float>()[0], 0);
  EXPECT_EQ(results[1].values<std::int8_t>()[0], -28);
}

}  // namespace planish::graph
