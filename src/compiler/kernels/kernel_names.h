#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "ir/graph/graph.h"
#include "ir/loop/stmt.h"

namespace planish::kernels {

/// Finds the kernels that are the same, so that identical layers share one. Kernels take their sizes by position, so
/// two may also differ in the names of data-dependent sizes that have the same bounds.
class KernelNames {
 public:
  /// Notes the data-dependent sizes that the graph's own nodes define.
  void add_sizes(const graph::Graph& graph);
  /// Returns the name of the first kernel that was the same as this one, which is its own name if it is new.
  const std::string& name_for(const loop::Function& kernel);

 private:
  std::map<std::string, Interval> bounds_;
  std::unordered_map<std::string, std::string> by_definition_;
};

}  // namespace planish::kernels
