// Attention of many queries that all see the same dense keys, as in an encoder, with a query in each lane.
//
// Both products are computed transposed, so the microkernel broadcasts keys and values from where they lie, and the
// softmax needs no sum or maximum across lanes. Only the queries and the results are transposed.
#pragma once

#include "compiler/kernels/attention/access.h"

namespace planish::kernels {

bool suits_query_panels(const AttentionAccess& access);

/// Generates the threads' loop over all heads and queries.
void attend_query_panels(const AttentionAccess& access, const View& queries);

}  // namespace planish::kernels
