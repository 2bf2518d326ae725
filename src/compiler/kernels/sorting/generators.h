// The generators that sort or select on a CPU.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// A `top_k` or an `argsort` node.
std::string generate_ranking(Kernel& kernel);
std::string generate_suppression(Kernel& kernel);

}  // namespace planish::kernels
