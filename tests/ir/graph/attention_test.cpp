// ONNX Runtime judges the reference over dense keys. These tests tie the other layouts to that one.
#include "ir/graph/attention.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"

namespace planish::graph {

TEST(AttentionReference, PagedAndRaggedKeysGiveWhatDenseOnesDo) {
  Graph graph;
  double phase = 0;
  const auto waves = [&](const Shape& shape) {
    const Value numbers = ops::cast(ops::iota(graph, product(shape)), ElementType::f32);
    return ops::reshape(ops::math("sin", {numbers * 0.37 + ++phase}), shape);
  };
  const auto integers = [&](const Extents& shape, const Extents& numbers) {
    return ops::constant(graph, HostTensor::of(ElementType::i64, shape, numbers));
  };
  const auto by_position = [](Value products, const ops::Capture&) {
    return products + ops::cast(ops::iota(products.graph(), products.dim(3)), ElementType::f32) / 50;
  };
  // Two sequences of 128 keys, each with one query.
  const Value queries = waves({2, 4, 1, 3});
  const Value keys = waves({2, 2, 128, 3});
  const Value values = waves({2, 2, 128, 5});
  ops::AttentionOperands dense{queries, keys, values};
  dense.end = integers({2, 1}, {100, 70});
  graph.add_output("dense", ops::transpose(ops::attention(dense, by_position), {2, 1, 0, 3}));

  ops::AttentionOperands rows{ops::transpose(queries, {2, 1, 0, 3})};
  rows.sequences = integers({2}, {0, 1});
  rows.end = integers({1, 2}, {100, 70});
  ops::AttentionOperands ragged = rows;
  ragged.keys = ops::reshape(ops::transpose(keys, {1, 0, 2, 3}), {1, 2, 256, 3});
  ragged.values = ops::reshape(ops::transpose(values, {1, 0, 2, 3}), {1, 2, 256, 5});
  ragged.key_starts = integers({3}, {0, 128, 256});
  graph.add_output("ragged", ops::attention(ragged, by_position));

  ops::AttentionOperands paged = rows;
  paged.keys = ops::reshape(ops::transpose(ops::reshape(keys, {2, 2, 2, 64, 3}), {2, 0, 1, 4, 3}), {4, 2, 3, 64});
  paged.values = ops::reshape(ops::transpose(ops::reshape(values, {2, 2, 2, 64, 5}), {2, 0, 1, 3, 4}), {4, 2, 64, 5});
  paged.block_table = integers({2, 2}, {0, 2, 1, 3});
  graph.add_output("paged", ops::attention(paged, by_position));

  const std::vector<HostTensor> results = interpret(graph, {});
  EXPECT_GT(std::abs(results[0].values<float>()[0]), 0);
  EXPECT_TRUE(std::ranges::equal(results[0].values<float>(), results[1].values<float>()));
  EXPECT_TRUE(std::ranges::equal(results[0].values<float>(), results[2].values<float>()));
}

}  // namespace planish::graph
