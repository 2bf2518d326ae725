// Judges the schedules that a library has for several threads. No result may depend on their number, so each must give
// the bits that one thread gives.
#pragma once

#include "run/library.h"
#include "verify/layers.h"

namespace planish::verify {

/// The numbers of threads to try beside one. Two always take whole bands, and three divide most work unevenly.
std::vector<int> thread_counts(int chosen);

/// `shipped` is what `source` compiles to. Gives the first layer whose result changes with the threads, if there is
/// one.
std::optional<LayerVerdict> judge_threads(const run::Library& shipped, const graph::Graph& source,
                                          const compiler::Options& options, const TrialInputs& trial,
                                          const std::vector<int>& counts);

}  // namespace planish::verify
