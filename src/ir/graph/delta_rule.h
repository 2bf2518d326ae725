// The gated delta rule: linear attention, whose memory is a matrix for each head that maps keys to values.
//
// For each row of a sequence in turn, with the head's matrix M of [key_length, value_length]:
//
//   M = decay * M
//   M = M + outer(key, strength * (value - key M))
//   result = query M
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

extern const graph::OpDef kDeltaRule;

/// A matrix is stored as panels of so many columns. No column depends on another, so a panel stays in L1 through all
/// the rows of a prompt.
inline constexpr std::int64_t kDeltaPanelColumns = 32;

/// Floats are f32, and integers are i64 and are clamped. Head h takes the queries and keys of head h % key_heads.
struct DeltaRuleOperands {
  graph::Value memory;     ///< [slots, heads, panels, key_length, kDeltaPanelColumns]
  graph::Value queries;    ///< [rows, key_heads, key_length]
  graph::Value keys;       ///< [rows, key_heads, key_length]
  graph::Value values;     ///< [rows, heads, value_length]
  graph::Value decays;     ///< [rows, heads]
  graph::Value strengths;  ///< [rows, heads]
  graph::Value slots;      ///< [sequences]: where each sequence's memory is.
  graph::Value starts;     ///< [sequences + 1], rising from 0: where each sequence's rows start, and the last end.
  graph::Value positions;  ///< [rows]. A sequence whose rows start at position 0 starts from zeros.

  static DeltaRuleOperands of(const graph::Node& node);
};

struct DeltaRuleResults {
  graph::Value rows;    ///< Of the shape of the values.
  graph::Value memory;  ///< [sequences, heads, panels, key_length, kDeltaPanelColumns]
};

DeltaRuleResults delta_rule(const DeltaRuleOperands& operands);

}  // namespace planish::ops
