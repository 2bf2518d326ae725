#pragma once

#include "ir/graph/op.h"

namespace planish::verify {

/// How far each element of an attention kernel's result may be from `reference`, in f64, and NaN where nothing can be
/// said. The softmax turns a score's absolute error into a weight's relative one, so the bound grows with the scores.
/// The kernel rounds its dense operands to the type `rounded_to`: f32, bf16 or i16.
HostTensor attention_error(const graph::ReferenceCall& call, const HostTensor& reference,
                           ElementType rounded_to = ElementType::f32);

}  // namespace planish::verify
