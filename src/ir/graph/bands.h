// Depth-first execution: several layers applied to one band of an image's rows, and then to the next, so that what the
// layers hand on stays in the cache.
#pragma once

#include "ir/graph/control.h"

namespace planish::ops {

/// The axis of [batch, height, width, channels] that is cut into bands.
constexpr int kBandAxis = 1;

/// A node with one region, each of whose outputs is one band of the node's result, from the top down. No band needs
/// another, so they may be computed in any order or at the same time. They are in one region so that they share
/// weights.
extern const graph::OpDef kBands;

/// Joins `results`, which are values of `region` and come from no view, into a value of `graph`.
Value bands(Graph& graph, Region& region, const Values& results);

}  // namespace planish::ops
