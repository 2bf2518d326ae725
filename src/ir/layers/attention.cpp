#include "ir/layers/attention.h"

#include <cmath>

#include "base/order.h"
#include "ir/graph/arithmetic.h"
#include "ir/layers/activations.h"

namespace planish::layers {

using graph::Value;

namespace {

/// In i32, whose vectors are half as wide as those of i64 and convert to floats in one instruction.
Value key_positions(Value scores) { return ops::cast(ops::iota(scores.graph(), scores.dim(3)), ElementType::i32); }

}  // namespace

Value masked(Value scores, Value mask) {
  return mask.dtype() == ElementType::boolean ? ops::select(mask, scores, -INFINITY) : scores + mask;
}

Value masked_outside_ranges(Value scores, const ops::AttentionOperands& operands, const ops::Capture& capture) {
  const auto is_before = [&](Value limit) {
    const Value position = ops::cast(ops::clamp(capture(limit), 0, INT32_MAX), ElementType::i32);
    return ops::less(key_positions(scores), ops::reshape(position, {limit.dim(0), 1, limit.dim(1), 1}));
  };
  if (operands.begin) scores = ops::select(is_before(operands.begin), -INFINITY, scores);
  return operands.end ? masked(scores, is_before(operands.end)) : scores;
}

Value with_alibi(Value scores, Value slopes, Value positions) {
  const Value distances = ops::cast(ops::along(positions, 2, 4), ElementType::i32) - key_positions(scores);
  return scores - ops::along(slopes, 1, 4) * ops::cast(distances, scores.dtype());
}

Value masked_softmax(Value scores) {
  const Extents last{scores.rank() - 1};
  const Value peak = ops::reduce(graph::Reduction::max, scores, last);
  const Value powers = ops::exp(scores - ops::select(ops::equal(peak, -INFINITY), 0, peak));
  // The peak alone adds 1, so a smaller sum is that of a hidden row.
  return powers / ops::maximum(ops::sum(powers, last), 1);
}

Value masking_attention(const ops::AttentionOperands& operands, const ops::ScoreModifier& modifier, Value hideable) {
  if (!operands.begin && !operands.end) return ops::attention(operands, modifier);
  const Value zeros = ops::sum(ops::cast(hideable, ElementType::f32) * 0, identity_order(hideable.rank()));
  const Value is_finite = ops::reshape(ops::equal(zeros, 0), {});
  ops::AttentionOperands skipping = operands;
  if (operands.begin) skipping.begin = ops::select(is_finite, operands.begin, 0);
  if (operands.end)
    skipping.end = ops::select(is_finite, operands.end, ops::size_as(hideable.graph(), operands.most_keys()));
  return ops::attention(skipping, [&](Value products, const ops::Capture& capture) {
    return masked_outside_ranges(modifier(products, capture), operands, capture);
  });
}

KvCache write_kv_cache(const std::string& name, Value keys, Value values, const SequenceRows& rows,
                       const CachedAttentionOptions& options) {
  const SequenceRows own = options.window > 0 ? ops::in_window_pages(rows, options.window) : rows;
  const graph::StatePool pool = options.window > 0 ? graph::StatePool::window_pages : graph::StatePool::pages;
  const ops::RowPlaces places = ops::places_in_pages(own);
  const auto written = [&](const char* suffix, Value fresh, int position_axis) {
    Extents page{fresh.dim(1).constant(), fresh.dim(2).constant()};
    page.insert(page.begin() + position_axis - 1, graph::kPagePositions);
    const Value before =
        ops::declare_state(keys.graph(), {name + suffix, pool, ElementType::f32, page, options.window}, options.cache);
    const Value after = ops::write_rows(before, fresh, places, position_axis);
    ops::commit_state(after);
    return after;
  };
  return {written(".keys", keys, 3), written(".values", values, 2), own, options.window};
}

Value attend(Value queries, const KvCache& cache, const CachedAttentionOptions& options) {
  const SequenceRows& rows = cache.rows;
  ops::AttentionOperands operands{ops::transpose(ops::with_rank(queries, 4), {0, 2, 1, 3}), cache.keys, cache.values};
  operands.sinks = options.sinks;
  operands.sequences = rows.sequences;
  operands.block_table = rows.block_table;
  operands.end = ops::with_rank(rows.positions, 2) + 1;
  if (cache.window > 0) operands.begin = operands.end - ops::size_as(queries.graph(), cache.window);
  const Value result = ops::attention(operands, [&](Value products, const ops::Capture& capture) {
    Value scores = products * options.scale;
    if (options.soft_cap > 0) scores = soft_cap(scores, options.soft_cap);
    return options.alibi_slopes ? with_alibi(scores, capture(options.alibi_slopes), capture(rows.positions)) : scores;
  });
  return ops::without_axis(ops::transpose(result, {0, 2, 1, 3}), 0);
}

Value cached_attention(const std::string& name, Value queries, Value keys, Value values, const SequenceRows& rows,
                       const CachedAttentionOptions& options) {
  return attend(queries, write_kv_cache(name, keys, values, rows, options), options);
}

}  // namespace planish::layers
