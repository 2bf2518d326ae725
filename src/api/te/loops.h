#pragma once

#include "api/te/lowering.h"

namespace planish::te {

/// A condition, value < limit, without which an iteration is skipped.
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
    int binding = 0;                 ///< The launch axis, for a loop that is bound to one.
    std::vector<Guard> guards;       ///< The guards whose innermost loop is this one.
    std::vector<Stage> attachments;  ///< The stages that are computed at the start of each iteration.

    const std::string& symbol() const { return symbol_of(axis); }
    bool reduces() const { return axis.loop().is_reduction; }
  };

  /// Throws UserError if the schedule is illegal here.
  Loops(const StageLowering& lowering, const detail::StagePlan& stage, const TensorBox& region);

  /// The box of `tensor` that the loops inside `level` read, when the outer loops have the values in `outer`. For a
  /// shared stage, that covers all threads of the block. The caller gives the box its memory.
  TensorBox region_read(const StageLowering& lowering, const Tensor& tensor, std::size_t level, Bindings outer) const;

  const Operation& operation;
  std::vector<Level> levels;  ///< Outermost first. A vectorized loop is last.
  Bindings axes;              ///< The operation's own axes, as expressions in the loop variables.
};

}  // namespace planish::te
