#pragma once

#include "ir/graph/op.h"

namespace planish::verify {

/// How far each element of an attention kernel's result may be from `reference`, in f64, and NaN where nothing can be
/// said. The softmax turns a score's absolute error into a weight's relative one, so the bound grows with the scores.
HostTensor attention_error(const graph::ReferenceCall& call, const HostTensor& reference, bool rounds_to_bf16 = false);

}  // namespace planish::verify
