#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/file.h"
#include "compiler/driver/entries.h"
#include "runtime/core/program.h"

namespace planish::compiler {

/// The packed weights of a program, as they lie in its library or its parameter file: a header, then each in turn.
class Parameters {
 public:
  /// Only lays them out. What several programs read is there once. Without the `source` of the bodies, there
  /// is no recipe.
  Parameters(const EntryGraphs* source, const EntryBodies& bodies);
  /// The same for the library with this description, from its recipe and the tensors of `source`. Throws UserError
  /// unless the library was compiled from the same graph.
  Parameters(const EntryGraphs& source, const nlohmann::ordered_json& description,
             const std::vector<HostTensor>& ranges);

  planish_span span_of(graph::Value weight) const { return spans_.at(key_of(weight)); }
  std::uint64_t size() const { return header_.size; }
  /// A hash of the code and of how its weights are prepared, but not of their values.
  std::uint64_t layout() const { return header_.layout; }
  std::string layout_text() const { return fmt::format("{:016x}", layout()); }
  /// As JSON.
  const std::string& recipe() const { return recipe_; }

  /// Prepares the weights one at a time, from the model's own.
  void write(AtomicFile& file) const;
  /// The bytes that `write` would write.
  Buffer in_memory() const;

 private:
  /// Values are ordered only within a graph, and each region is one.
  using Key = std::pair<const graph::Node*, int>;
  static Key key_of(graph::Value weight) { return {&weight.node(), weight.result()}; }

  void set_recipe(const nlohmann::ordered_json& recipe);
  void lay_out();

  graph::GraphPtr recipe_nodes_;  ///< Holds the nodes of a recipe that was read.
  std::vector<graph::Value> weights_;
  std::vector<std::int64_t> offsets_;  ///< A recipe may store one value twice, if two regions read it.
  std::map<Key, planish_span> spans_;
  std::string recipe_;
  planish_parameters_header header_{};
};

}  // namespace planish::compiler
