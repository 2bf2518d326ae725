#pragma once

#include "api/te/lowering.h"
#include "api/te/ranges.h"

namespace planish::te {

/// What must hold at a point of the loops for it to count: value < limit.
struct Guard {
  Dim value;
  Dim limit;
};

/// The loops of a stage over one region, with its splits and fusions worked out.
struct Loops {
  struct Level {
    Axis axis;
    Dim extent;
    Mark mark;
    int binding = 0;                 ///< If it is bound.
    std::vector<Guard> guards;       ///< Those that use this loop and none inside it.
    std::vector<Stage> attachments;  ///< Computed at the start of each iteration.

    const std::string& symbol() const { return axis.loop().symbol; }
    bool reduces() const { return axis.loop().is_reduction; }
  };

  /// Throws UserError if the schedule is illegal here.
  Loops(const Lowering& lowering, const detail::StagePlan& stage, const Region& region);

  /// The box of `tensor` that is read in the loops inside `level`, when the others have these values. It has no memory
  /// yet. For a shared stage, that is what all threads of the block read.
  Region region_read(const Lowering& lowering, const Tensor& tensor, std::size_t level, Bindings outer) const;

  const Operation& operation;
  std::vector<Level> levels;  ///< Outermost first. A vectorized loop is last.
  Bindings axes;              ///< The operation's own, in terms of the levels.
};

}  // namespace planish::te
