// Layers that carry a fixed amount of state from one position of a sequence to the next, in the sequence's slot. A
// sequence that starts at position 0 does not depend on what its slot held. No two states of a graph share a name.
#pragma once

#include <string>

#include "ir/graph/sequences.h"

namespace planish::layers {

/// Filters each channel of `x`, f32[rows, channels], along its sequence. `taps` is f32[channels, width], and the last
/// tap multiplies the row itself. Positions before the first count as zero.
graph::Value causal_convolution(const std::string& name, graph::Value x, graph::Value taps,
                                const ops::SequenceRows& rows);

/// Head h takes the queries and keys of head h % key_heads.
struct DeltaNetHeads {
  graph::Value queries;     ///< f32[rows, key_heads, key_length], normalised and scaled already.
  graph::Value keys;        ///< f32[rows, key_heads, key_length], normalised already.
  graph::Value values;      ///< f32[rows, heads, value_length]
  graph::Value log_decays;  ///< f32[rows, heads]: the paper's g.
  graph::Value strengths;   ///< f32[rows, heads]: the paper's beta.
};

/// The linear attention of a gated delta net, as ir/graph/delta_rule.h defines it. The result is shaped as the values.
graph::Value gated_delta_rule(const std::string& name, const DeltaNetHeads& heads, const ops::SequenceRows& rows);

}  // namespace planish::layers
