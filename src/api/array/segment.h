#pragma once

#include "api/array/node.h"

namespace planish::lazy {

/// A node that is compiled, with the element-wise nodes that are computed on the way to it. Its leaves are stored.
class Segment {
 public:
  explicit Segment(const NodePtr& root);

  /// Leaves that have no elements yet.
  std::vector<NodePtr> pending() const;
  /// The root's elements, which may overwrite a leaf that nothing else can reach.
  Memory run();

 private:
  struct Member {
    const NodePtr* node;
    bool is_leaf;
    std::vector<std::size_t> operands;
    long uses = 1;  ///< By other members.
    Extents shape;  ///< Of a leaf or the root, as the kernel sees it.
  };

  std::size_t visit(const NodePtr& node);
  void merge_axes();
  std::string key() const;
  graph::GraphPtr build_graph() const;
  Memory donation() const;
  bool is_generic() const { return root_.recipe.kind != Kind::product; }

  Node& root_;
  std::vector<Member> members_;  ///< Operands first, and the root last.
  int num_operations_ = 0;
  Extents sizes_;  ///< Of the merged axes.
};

}  // namespace planish::lazy
