// What the parts of lowering share.
#pragma once

#include "api/te/schedule.h"
#include "ir/graph/routine.h"

namespace planish::te {

/// Values by symbol.
using Bindings = std::map<std::string, Dim>;

inline Dim bound(const Dim& index, const Bindings& bindings) {
  return index.substitute([&](const std::string& symbol) {
    const auto found = bindings.find(symbol);
    return found == bindings.end() ? std::nullopt : std::optional(found->second);
  });
}

/// A box of a tensor, dense in memory.
struct TensorBox {
  loop::PrimExpr pointer;
  Shape start;
  Shape extents;

  Dim position(Shape index) const {
    for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] - start[axis];
    return dot(index, dense_strides(extents));
  }
};

/// A read in the body of an operation, and one of its axes.
using ReadAxis = std::tuple<const Operation*, const Expression*, std::size_t>;

/// The GPU launch around a stage's loops: its sizes and this thread's place, by loop::Launch's axes and then
/// kAllThreads.
struct LaunchGrid {
  Shape extents;
  Shape position;
};

/// The state of lowering one routine: a stage, with the stages that are computed inside it.
struct StageLowering {
  const Schedule& schedule;
  const std::map<const Operation*, graph::Value>& values;  ///< The results of earlier routines.
  const std::set<ReadAxis>& safe_reads;                    ///< Reads that are known to be in range.
  int lanes;
  graph::RoutineBuilder& builder;
  bool is_for_gpu;

  std::map<const Operation*, TensorBox> regions;
  std::string parallel_loop;  ///< The name of the enclosing parallel loop, if any, for messages.
  Dim worker = 0;
  LaunchGrid grid;
  std::int64_t copies = 1;  ///< How many times the enclosing unrolled loops repeat the code.
};

/// Generates the loops that fill `region` of a stage's tensor.
void generate_stage(StageLowering& lowering, const detail::StagePlan& stage, const TensorBox& region);

/// Generates a stage that is stored whole, as one launch on a GPU.
void launch_stage(StageLowering& lowering, const detail::StagePlan& given, const TensorBox& region);
/// Generates a stage that is computed at a loop of such a launch, and allocates the memory of `region`.
void generate_in_launch(StageLowering& lowering, const detail::StagePlan& stage, TensorBox region);

}  // namespace planish::te
