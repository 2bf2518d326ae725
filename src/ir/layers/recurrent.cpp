#include "ir/layers/recurrent.h"

#include "ir/graph/arithmetic.h"
#include "ir/graph/delta_rule.h"

namespace planish::layers {

using graph::Value;

namespace {

/// Reads rows of sequences by their offset from the sequence's first row of this run. Negative offsets lead into the
/// history, [slots, remembered, channels], which has the rows just before that.
struct RowsWithHistory {
  /// All three are i64 of one shape, to which the result adds the channels.
  Value at(Value offsets, Value first_rows, Value slots) const {
    const auto remembered = static_cast<double>(history.dim(1).constant());
    const Value lines = ops::reshape(history, {history.dim(0) * history.dim(1), history.dim(2)});
    return ops::select(ops::with_axis(ops::less(offsets, 0), offsets.rank()),
                       ops::gather(lines, slots * remembered + offsets + remembered),
                       ops::gather(rows, first_rows + offsets));
  }

  Value rows;
  Value history;
};

}  // namespace

Value causal_convolution(const std::string& name, Value x, Value taps, const ops::SequenceRows& rows) {
  graph::Graph& graph = x.graph();
  const std::int64_t remembered = taps.dim(1).constant() - 1;
  const Value by_lag = ops::reverse(ops::transpose(taps, {1, 0}), 0);
  Value y = x * ops::pick(by_lag, 0, 0);
  if (remembered == 0) return y;
  graph.require_at_most(1, x.dim(0), "a model with recurrent layers needs at least one token in a run");
  const Value slots = ops::sequence_slots(rows);
  const Value starts = ops::sequence_starts(rows);
  const RowsWithHistory past{
      x, ops::declare_state(graph, name, graph::StatePool::slots, {ElementType::f32, {remembered, x.dim(1)}})};

  const Value firsts = ops::along(ops::slice(starts, 0, 0, slots.dim(0)), 0, 2);
  const Value counts = ops::along(ops::slice(starts, 0, 1, slots.dim(0)), 0, 2) - firsts;
  const Value latest = counts + ops::along(ops::iota(graph, remembered), 1, 2) - static_cast<double>(remembered);
  ops::commit_state(ops::write_rows(past.history, past.at(latest, firsts, ops::along(slots, 0, 2)), {slots}));

  const Value first_rows = ops::gather(starts, rows.sequences);
  const Value offsets = ops::iota(graph, x.dim(0)) - first_rows;
  const Value own_slots = ops::gather(slots, rows.sequences);
  for (std::int64_t lag = 1; lag <= remembered; ++lag) {
    const auto distance = static_cast<double>(lag);
    const Value is_before_start = ops::along(ops::less(rows.positions, distance), 0, 2);
    y = y +
        ops::select(is_before_start, 0, past.at(offsets - distance, first_rows, own_slots)) * ops::pick(by_lag, 0, lag);
  }
  return y;
}

Value gated_delta_rule(const std::string& name, const DeltaNetHeads& heads, const ops::SequenceRows& rows) {
  const Value slots = ops::sequence_slots(rows);
  const Shape matrices{heads.values.dim(1), ceil_div(heads.values.dim(2), ops::kDeltaPanelColumns), heads.keys.dim(2),
                       ops::kDeltaPanelColumns};
  const Value before = ops::declare_state(slots.graph(), name, graph::StatePool::slots, {ElementType::f32, matrices});
  const ops::DeltaRuleResults results =
      ops::delta_rule({before, heads.queries, heads.keys, heads.values, ops::exp(heads.log_decays), heads.strengths,
                       slots, ops::sequence_starts(rows), rows.positions});
  ops::commit_state(ops::write_rows(before, results.memory, {slots}));
  return results.rows;
}

}  // namespace planish::layers
