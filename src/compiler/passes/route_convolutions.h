#pragma once

#include "base/device_kind.h"
#include "ir/graph/graph.h"

namespace planish::passes {

/// The name of the library that convolves on `device`. Empty for a CPU.
std::string vendor_of_convolutions(DeviceKind device);

/// Hands the convolutions of f32 with two spatial axes, one group and no dilation to a GPU vendor's library.
graph::GraphPtr route_convolutions(const graph::Graph& graph, const std::string& vendor);

}  // namespace planish::passes
