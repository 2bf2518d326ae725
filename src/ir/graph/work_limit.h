#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"

namespace planish::graph {

/// The symbols and operations in the formula of a size, counted no further than `most`.
int formula_length(const Dim& size, int most);
/// Returns whether the formula of a size is too long to work with. Sizes share their parts, so each operation can
/// double its printed length.
bool is_intricate(const Dim& size);

/// Limits the work of building graphs on this thread, for as long as the object lives. Past the limit, they throw
/// UserError. A few bytes of a model could otherwise ask for any number of nodes, or for a constant of any size.
class WorkLimit {
 public:
  /// A limit that is already in force still holds.
  WorkLimit(std::int64_t most_nodes, std::int64_t most_elements);
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;
  ~WorkLimit();

  // Without a limit, these do nothing.
  static void count_node();
  static void check_extents(const TensorType& type);
  /// Checks a tensor that is about to be made from nothing.
  static void check_elements(const Extents& shape);
  /// Checks nodes that are about to be computed. The limit is higher if large weights are among them.
  static void check_computation(const std::vector<const Node*>& nodes);

 private:
  static WorkLimit*& current();

  WorkLimit* outer_;
  std::int64_t most_nodes_;
  std::int64_t most_elements_;
  std::int64_t nodes_ = 0;
};

}  // namespace planish::graph
