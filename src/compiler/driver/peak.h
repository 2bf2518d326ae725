// What this machine can do with `target`'s instructions on `threads` threads, measured now.
#pragma once

#include "target/target.h"

namespace planish::compiler {

/// f32 operations a second.
double measure_peak_flops(const Target& target, int threads);
/// The same for products of bytes and their sums, in the narrowest type that an instruction adds them in.
double measure_peak_byte_operations(const Target& target, int threads);
/// Bytes a second that are read from memory, by the best of several ways to read.
double measure_bandwidth(const Target& target, int threads);

}  // namespace planish::compiler
