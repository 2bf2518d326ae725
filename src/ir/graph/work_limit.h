#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"

namespace planish::graph {

/// Whether it is too long to work with. Sizes share their parts, so each step of arithmetic can double one in print.
bool is_intricate(const Dim& size);

/// While it lasts, building graphs on this thread throws UserError for work that is out of all proportion to a model's
/// file. A few bytes can otherwise ask for any number of nodes, or for a constant of any size.
class WorkLimit {
 public:
  /// It is no looser than one that is in force already.
  WorkLimit(std::int64_t most_nodes, std::int64_t most_elements);
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;
  ~WorkLimit();

  // Without a limit, these do nothing.
  static void count_node();
  static void check_extents(const TensorType& type);
  /// For a tensor that is about to be made from nothing.
  static void check_elements(const Extents& shape);
  /// For nodes that are about to be computed. Those that have large weights among them may be larger.
  static void check_computation(const std::vector<const Node*>& nodes);

 private:
  static WorkLimit*& current();

  WorkLimit* outer_;
  std::int64_t most_nodes_;
  std::int64_t most_elements_;
  std::int64_t nodes_ = 0;
};

}  // namespace planish::graph
