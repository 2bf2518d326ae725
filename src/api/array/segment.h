#pragma once

#include "api/array/loop_space.h"

namespace planish::lazy {

/// One kernel's worth of lazy nodes: a root, and the element-wise nodes that are fused into it. The leaves are the
/// inputs, which are stored in memory.
class Segment {
 public:
  explicit Segment(const NodePtr& root);

  /// The nodes that must be evaluated before this can run.
  std::vector<NodePtr> pending() const;
  /// Computes the root's elements, in the memory of a leaf if nothing else can reach that leaf.
  Memory run();

 private:
  struct Member {
    const NodePtr* node;
    bool is_leaf;
    bool is_strided = false;  ///< The leaf is a view that the kernel reads where it lies.
    std::vector<std::size_t> operands;
    long uses = 1;           ///< How often other members read it.
    std::size_t number = 0;  ///< Of a leaf or the root, in the space.
  };

  std::size_t visit(const NodePtr& node);
  void plan_space();
  Extents typical_sizes() const;
  std::string key() const;
  graph::GraphPtr build_graph() const;
  Memory donation() const;

  LazyNode& root_;
  std::vector<Member> members_;  ///< Operands first, and the root last.
  int num_operations_ = 0;
  LoopSpace space_;
};

}  // namespace planish::lazy
