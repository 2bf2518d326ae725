#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// Nodes that become one kernel. Only the last one's result is stored.
struct Group {
  std::vector<const graph::Node*> nodes;  ///< In order.
  /// The one reduction, contraction, concat or routine, if there is one. The nodes after it are element-wise on its
  /// result.
  const graph::Node* anchor = nullptr;

  /// In place of a reduction as the anchor: those of `nodes` that are computed a row at a time, which lets sums along
  /// the last axis feed the rest. Softmax and the norms are such, however they are spelled.
  std::vector<const graph::Node*> row_wise;

  // In a run with a single row, a GPU's product also does the work of the groups that it has absorbed, and their own
  // kernels do nothing. kernels/gpu/absorption.h sets these.
  std::vector<const graph::Node*> prologue = {};  ///< The row-wise nodes that give the anchor's left operand.
  const graph::Node* partner = nullptr;           ///< A product of the same left operand, which the epilogue reads.
  bool is_absorbed = false;

  const graph::Node& root() const { return *nodes.back(); }
};

/// Puts each node that computes during a run into a group, without ever computing an element twice. Views are in no
/// group: their readers index through them. Groups come in an order of execution. Unless `enabled`, each has one node.
std::vector<Group> fuse(const graph::Graph& graph, bool enabled = true);

/// Merges the groups that can be computed together a row at a time.
std::vector<Group> fuse_rows(const graph::Graph& graph, std::vector<Group> groups);

}  // namespace planish::passes
