#include "support/attention_cases.h"

#include <cmath>

#include "base/convert.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/update_cache.h"
#include "ir/layers/activations.h"
#include "ir/layers/attention.h"

namespace planish::test {

using graph::Value;

Value integer_input(Case& made, const Extents& shape, const Extents& numbers) {
  return made.input(HostTensor::of(ElementType::i64, shape, numbers));
}

void dense_attention(Case& made, std::int64_t queries) {
  made.sizes = {{"n", queries}, {"past", 301}};
  const Dim count = Dim::symbol("n");
  const Dim past = Dim::symbol("past");
  const auto heads = [&](std::int64_t number, std::int64_t width, ElementType dtype) {
    return ops::transpose(made.input({2, count, number, width}, dtype), {0, 2, 1, 3});
  };
  ops::AttentionOperands operands{heads(4, 10, ElementType::f32), heads(2, 10, ElementType::f32),
                                  heads(2, 19, ElementType::f16)};
  operands.past_keys = made.input({2, 2, past, 10});
  operands.past_values = made.input({2, 2, past, 19}, ElementType::f16);
  const Value positions = ops::iota(*made.graph, count) + ops::size_as(*made.graph, past);
  operands.end = ops::with_rank(positions + 1, 2);
  operands.begin = operands.end - integer_input(made, {2, 1}, {3, 280});
  operands.sinks = made.input({4});
  const Value slopes = made.weight({4}, 0.01);
  made.output(ops::relu(ops::attention(operands, [&](Value products, const ops::Capture& capture) {
    return layers::with_alibi(layers::soft_cap(products * 3, 4), capture(slopes), capture(positions));
  })));
}

void attention_over_sequences(Case& made) {
  // The last positions of sequences of 300, 70, 1 and 9, with 1, 11, 1 and 9 queries.
  const Extents lengths{300, 70, 1, 9};
  const Extents counts{1, 11, 1, 9};
  Extents sequences;
  Extents ends;
  for (std::int64_t sequence = 0; sequence < 4; ++sequence) {
    for (std::int64_t back = counts[sequence]; back-- > 0;) {
      sequences.push_back(sequence);
      ends.push_back(lengths[sequence] - back);
    }
  }
  const std::int64_t rows = std::ssize(ends);
  const auto scaled = [](Value products, const ops::Capture&) { return products * 2; };
  ops::AttentionOperands paged{made.input({1, 14, rows, 8}), made.input({9, 2, 8, 64}, ElementType::f16),
                               made.input({9, 2, 64, 24}, ElementType::f16)};
  // What follows a sequence's last position is stale, and must not be read.
  const HostTensor nan = convert(HostTensor::of<float>(ElementType::f32, {}, {NAN}), ElementType::f16);
  std::copy_n(nan.buffer().data(), 2, made.inputs.back().tensor.mutable_data() + 2L * 24 * (2 * 2 * 64 + 6));
  paged.sequences = integer_input(made, {rows}, sequences);
  paged.block_table = integer_input(made, {4, 5}, {8, 0, 7, 1, 6, 5, 2, -1, -1, -1, 4, -1, -1, -1, -1, 3, 99, 0, 0, 0});
  paged.end = integer_input(made, {1, rows}, ends);
  made.output(ops::attention(paged, scaled));

  ops::AttentionOperands ragged{paged.queries, made.input({1, 7, 380, 8}), made.input({1, 7, 380, 5})};
  ragged.sequences = paged.sequences;
  ragged.key_starts = integer_input(made, {5}, {0, 300, 370, 371, 380});
  made.output(ops::attention(ragged, scaled));
}

void cache_updates(Case& made) {
  const Value cache = made.input({2, 3, 7, 5}, ElementType::f16);
  const Value rows = made.input({2, 3, 3, 5}, ElementType::f16);
  const Value starts = integer_input(made, {2}, {1, 6});
  made.output(ops::update_cache(cache, rows, starts, 2, 7, ops::CacheUpdate::linear));
  made.output(ops::update_cache(cache, rows, starts, 2, 7, ops::CacheUpdate::circular));
  made.output(ops::update_cache(cache, rows, starts, 2, 9, ops::CacheUpdate::append));
}

}  // namespace planish::test
