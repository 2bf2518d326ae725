#pragma once

#include "compiler/kernels/program.h"
#include "compiler/passes/fusion.h"

namespace planish::kernels {

/// Element `index` of a tensor is dot(index, strides) elements after `start`.
struct Placement {
  Address start;
  Shape strides;
};

/// Decides which buffer holds each stored value.
class Storage {
 public:
  /// Places the inputs and the groups' results. Where it can, a concat's part is computed into its final place.
  /// The results in `given` have their places already.
  Storage(const graph::Graph& graph, const std::vector<Placement>& inputs, const std::vector<passes::Group>& groups,
          Program& program, std::map<graph::Value, Placement> given = {});

  /// Null for views and fused values. A value known before the run becomes a weight when it is first asked for.
  const Placement* find(graph::Value value);
  void assign(graph::Value value, Placement placement) { placements_.insert_or_assign(value, std::move(placement)); }

  /// A new dense temporary.
  Placement allocate(const graph::TensorType& type);
  Address allocate_for_each_thread(const graph::TensorType& type);

  Address import(const graph::Import& import);

  /// Returns the place for the result of a write_rows node. All versions of a state share one buffer, so from now on
  /// `find` throws UserError for any other version.
  Placement overwrite(const graph::Node& write);
  /// Throws UserError unless each state that was overwritten holds the version that the graph commits.
  void check_commits();

  /// Where each part of a concat goes.
  std::vector<Placement> slots(const graph::Node& concat) const;
  bool is_computed_in_slot(const graph::Node& concat, std::size_t part) const {
    return filled_slots_.contains({concat.id, part});
  }

 private:
  void place_states();
  Placement allocate_result(graph::Value value, const graph::Uses& uses);

  const graph::Graph& graph_;
  Program& program_;
  std::map<graph::Value, Placement> placements_;
  std::map<std::string, graph::Value> versions_;  ///< What the buffer of each state holds at this step.
  std::set<std::pair<int, std::size_t>> filled_slots_;
};

/// Lengthens rows of `length` elements that would otherwise all fall into the same few sets of the L1 cache.
Dim conflict_free_pitch(const Dim& length, ElementType dtype = ElementType::f32);

}  // namespace planish::kernels
