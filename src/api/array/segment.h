#pragma once

#include "api/array/node.h"

namespace planish::lazy {

/// One kernel's worth of lazy nodes: a root, and the element-wise nodes that are fused into it. The leaves are the
/// inputs, which are stored in memory.
class Segment {
 public:
  explicit Segment(const NodePtr& root);

  /// Leaves that have no elements yet.
  std::vector<NodePtr> pending() const;
  /// Computes the root's elements, in the memory of a leaf if nothing else can reach that leaf.
  Memory run();

 private:
  struct Member {
    const NodePtr* node;
    bool is_leaf;
    std::vector<std::size_t> operands;
    long uses = 1;  ///< How often other members read it.
    Extents shape;  ///< Of a leaf or the root, as the kernel sees it.
  };

  std::size_t visit(const NodePtr& node);
  void merge_axes();
  std::string key() const;
  graph::GraphPtr build_graph() const;
  Memory donation() const;

  LazyNode& root_;
  std::vector<Member> members_;  ///< Operands first, and the root last.
  int num_operations_ = 0;
  Extents sizes_;  ///< The sizes of the merged axes.
};

}  // namespace planish::lazy
