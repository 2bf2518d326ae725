#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace planish::run {

/// Starts when it is made.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The sample that has `share` of the others below it, for a share below 1: 0.5 gives the median.
inline double quantile(std::vector<double> samples, double share) {
  const auto found = samples.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(samples.size()));
  std::ranges::nth_element(samples, found);
  return *found;
}

}  // namespace planish::run
