// Run-time checks for reads that may leave their tensors. Each check is a stage of its own.
#pragma once

#include "api/te/lowering.h"

namespace planish::te {

struct ReadCheck {
  Tensor faults;  ///< An int32 above zero wherever the read is made and is out of range.
  std::string message;
};

/// One for each axis of a read that is not among `safe_reads`, unless the conditions around it prove it in range.
/// A check spans only the axes that decide it, and does not depend on the schedule.
std::vector<ReadCheck> read_checks(const Operation& operation, const std::set<ReadAxis>& safe_reads);

}  // namespace planish::te
