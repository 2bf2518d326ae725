// Matrix products of f16 and bf16 in a GPU vendor's library.
#pragma once

#include "ir/graph/graph.h"

namespace planish::ops {

/// Returns whether the library multiplies f16 and bf16 with accumulators of f32, and can give those as they are.
bool multiplies_halves(const std::string& vendor);

/// As `gpu_matmul` for such a library and operands of f16 or bf16, but the result is f32.
graph::Value widening_gpu_matmul(const std::string& vendor, graph::Value a, graph::Value b);

}  // namespace planish::ops
