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
struct Region {
  loop::Expr pointer;
  Shape start;
  Shape extents;

  Dim position(Shape index) const {
    for (std::size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] - start[axis];
    return dot(index, dense_strides(extents));
  }
};

/// A read in the body of an operation, and one of its axes.
using ReadAxis = std::tuple<const Operation*, const Expression*, std::size_t>;

/// The launch that a stage's loops are in, on loop::Launch's axes and then on kAllThreads.
struct Grid {
  Shape extents;
  Shape position;
};

/// The making of one routine: a stage, with those that are computed inside it.
struct Lowering {
  const Schedule& schedule;
  const std::map<const Operation*, graph::Value>& values;  ///< Of what earlier routines stored.
  const std::set<ReadAxis>& safe_reads;                    ///< Those that need no test of their range.
  int lanes;
  graph::RoutineBuilder& builder;
  bool is_for_gpu;

  std::map<const Operation*, Region> regions;
  std::string parallel_loop;  ///< The one that encloses what is being generated, for messages.
  Dim worker = 0;
  Grid grid;
  std::int64_t copies = 1;  ///< That unrolling makes of it.
};

/// Generates the loops that fill `region` of a stage's tensor.
void generate_stage(Lowering& lowering, const detail::StagePlan& stage, const Region& region);

/// The same for a stage that is stored whole, as a launch on a GPU.
void launch_stage(Lowering& lowering, const detail::StagePlan& given, const Region& region);
/// And for one that is computed at a loop there. This finds the memory for `region`.
void generate_in_launch(Lowering& lowering, const detail::StagePlan& stage, Region region);

}  // namespace planish::te
