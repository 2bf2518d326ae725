// Lets a score modifier be evaluated with a query in each lane, without gathers.
#pragma once

#include "compiler/kernels/attention/access.h"

namespace planish::kernels {

/// False if the modifier would gather, or if transposing its captured values would cost too much.
bool suits_queries_in_lanes(const AttentionAccess& access);

/// Views of the captured matrices in which the queries of one key lie side by side.
AttentionAccess::CapturedViews transposed_captures(const AttentionAccess& access);

}  // namespace planish::kernels
