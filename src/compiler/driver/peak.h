// What this machine can do with `target`'s instructions on `threads` threads, measured now.
#pragma once

#include "target/target.h"

namespace planish::compiler {

/// Operations a second in products of f32, f64, bf16 or i8 and their sums, by the fastest instruction for each.
double measure_peak(const Target& target, int threads, ElementType operands);
/// Bytes a second that are read from memory, by the best of several ways to read.
double measure_bandwidth(const Target& target, int threads);
/// The same, in less time, for `bytes` that the threads share out and read again and again, so that caches may hold
/// them.
double measure_bandwidth_within(const Target& target, int threads, std::int64_t bytes);

}  // namespace planish::compiler
