// Products of few rows by weights, whose time is that of reading the weights.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels::gpu {

/// True if the anchor is a dense matmul by weights that is likely to have few rows.
bool suits_matrix_vector(const Kernel& kernel);

/// Computes the anchor, a matmul by `matrix`, which is its right operand or its `supported_weights`. If there may be
/// many rows, the host branches to what `generate_tiles` emits. Rows that each have their own expert never do.
std::string generate_matrix_vector(Kernel& kernel, graph::Value matrix,
                                   const std::function<std::string()>& generate_tiles);

}  // namespace planish::kernels::gpu
