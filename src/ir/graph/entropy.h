#pragma once

#include <string>

namespace planish::graph {

/// A size that the runtime draws from the operating system for each run. Unseeded random numbers depend on it. It is 0
/// in the interpreter, and in a session with the flag kPlanishSessionRepeatable.
inline const std::string kEntropy = "$entropy";

}  // namespace planish::graph
