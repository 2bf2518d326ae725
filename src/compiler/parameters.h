#pragma once

#include "base/file.h"
#include "kernels/program.h"
#include "runtime/program.h"

namespace planish::compiler {

/// The packed weights of a program, as they lie in its library or its parameter file: a header, then each in turn.
class Parameters {
 public:
  /// Only lays them out. What several programs read is there once.
  Parameters(const graph::Graph& graph, const std::vector<kernels::Program>& programs);

  planish_span span_of(graph::Value weight) const { return spans_.at(key_of(weight)); }
  std::uint64_t size() const { return header_.size; }
  /// A hash of the graph and of how its weights are prepared, but not of their values.
  std::uint64_t layout() const { return header_.layout; }
  std::string layout_text() const { return fmt::format("{:016x}", layout()); }

  /// Prepares the weights one at a time, from the model's own.
  void write(AtomicFile& file) const;

 private:
  /// Values are ordered only within a graph, and each region is one.
  using Key = std::pair<const graph::Node*, int>;
  static Key key_of(graph::Value weight) { return {&weight.node(), weight.result()}; }

  std::vector<graph::Value> weights_;
  std::map<Key, planish_span> spans_;
  planish_parameters_header header_{};
};

}  // namespace planish::compiler
