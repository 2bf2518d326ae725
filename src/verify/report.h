#pragma once

#include <nlohmann/json_fwd.hpp>

#include "verify/compare.h"
#include "verify/layers.h"

namespace planish::verify {

/// All that `planish verify` found.
struct Report {
  std::string model;
  std::string target;
  double tolerance;
  /// Wrong constants come first, and last a layer that changes with the number of threads.
  std::vector<LayerVerdict> layers;
  std::int64_t cached_positions = 0;       ///< What the KV cache held before the run that was judged.
  std::int64_t constants = 0;              ///< How many were judged.
  std::vector<int> threads;                ///< The counts that were held to one thread's results.
  std::vector<OutputComparison> outputs;   ///< Against the reference.
  std::vector<OutputComparison> expected;  ///< Against another runtime's.

  bool passes(const OutputComparison& output) const { return output.error <= tolerance; }
  /// The first that is out of bounds, or null.
  const LayerVerdict* guilty_layer() const;
  bool passed() const;
  std::string verdict() const;

  std::string text() const;
  nlohmann::ordered_json json() const;
  /// One page, with no script and nothing to fetch.
  std::string html() const;
};

}  // namespace planish::verify
