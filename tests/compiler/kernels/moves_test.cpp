// Reads that are not contiguous: shuffled loads, transposed squares and lookups of channels.
#include "ir/graph/arithmetic.h"
#include "ir/graph/compaction.h"
#include "ir/graph/control.h"
#include "support/guarded_run.h"

namespace planish::test {

using graph::Value;

using Moves = OnEachTarget;

TEST_P(Moves, ShuffledLoadsStayInsideTheirTensors) {
  Case made(1);
  made.sizes = {{"n", 37}};
  for (const Dim& length : {Dim(21), Dim::symbol("n")}) {
    for (const ElementType dtype : {ElementType::f32, ElementType::u8}) {
      const Value x = made.input({length}, dtype);
      made.output(ops::reverse(x, 0));
      made.output(ops::slice(x, 0, 0, ceil_div(length, 2), 2));
      made.output(ops::flatten(ops::broadcast(ops::with_axis(x, 1), {length, 2})));
      made.output(ops::transpose(made.input({3, length}, dtype), {1, 0}));
    }
    const Value pairs = made.input({length, 2});
    made.output(ops::reverse(pairs, 1) * made.input({length, 1}) + made.weight({2}));
    made.output(ops::sum(pairs, {1}));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Moves, PaddedRowsEndInTheFirstHalfOfAWideVector) {
  Case made(5);
  for (const std::int64_t length : {17, 20}) {
    const auto padded = [](Value x) { return ops::pad(x, {1, 0}, {2, 0}, ops::scalar_like(x, 0)); };
    made.output(padded(made.input({3, length}, ElementType::f64)));
    made.output(padded(ops::take(made.input({5, length}), made.input({3, length}, ElementType::i64), 0)));
    made.output(ops::sum(padded(made.input({3, 112 + length})), {1}));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 1e-5));
}

TEST_P(Moves, SquaresOverlapAtRaggedEdges) {
  Case made(2);
  made.sizes = {{"h", 19}, {"w", 35}, {"few", 3}};
  const Dim height = Dim::symbol("h");
  const Dim width = Dim::symbol("w");
  made.output(ops::transpose(made.input({2, 17, 5, 7}), {0, 2, 3, 1}));
  made.output(ops::transpose(made.input({9, 300}, ElementType::i64), {1, 0}));
  made.output(ops::transpose(made.input({Dim::symbol("few"), width}, ElementType::u8), {1, 0}));
  made.output(ops::relu(ops::transpose(made.input({height, width}), {1, 0}) + made.input({width, height})));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0, {"transposed squares"}));
}

TEST_P(Moves, LookupsShareTheirPositionsBetweenChannels) {
  Case made(3);
  made.sizes = {{"many", 41}, {"few", 17}};
  for (const auto& [name, count] : made.sizes) {
    const Value table = made.input({2, 19, 75});
    const auto lookup = [&, points = Dim::symbol(name)] {
      return ops::take(table, ops::cast(made.input({2, 1, points}) * 50 + 37, ElementType::i64), 2);
    };
    made.output(lookup() * made.input({1, 1, Dim::symbol(name)}) + lookup());
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 1e-6, {"transposed squares"}));
}

TEST_P(Moves, CompactionAndScatterWriteOnlyTheirResults) {
  Case made(4);
  for (const double limit : {-2.0, -0.9, 2.0}) {
    const Value mask = ops::less(made.input({133}), limit);
    made.output(ops::compact(mask, ops::measure(ops::sum(ops::cast(mask, ElementType::i64), {0}))));
  }
  const Value rows = ops::cast(made.input({9}) * 9, ElementType::i64);
  made.output(ops::scatter(made.input({5, 19}), rows, made.input({9, 19}), graph::Reduction::max));
  made.output(ops::scatter(ops::filled(*made.graph, ElementType::f32, {5, 19}, 3), rows, made.input({9, 19})));
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

INSTANTIATE_TEST_SUITE_P(, Moves, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
