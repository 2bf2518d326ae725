#pragma once

#include "target/target.h"

namespace planish::compiler {

/// Measures how many f32 operations a second this machine can do with `target`'s instructions on `threads` threads.
double measure_peak_flops(const Target& target, int threads);

}  // namespace planish::compiler
