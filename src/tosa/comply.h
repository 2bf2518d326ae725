// TOSA's verdicts on results.
#pragma once

#include "base/tensor.h"
#include "tosa/config.h"

namespace planish::tosa {

struct Verdict {
  std::string objection;  ///< Empty if the result complies.
  double share = 0;       ///< The largest error, as a share of what is allowed.
};

/// `entry` is one of a compliance config's "tensors". For floats, `reference` and `bounds` are f64, and otherwise they
/// have the type of `actual`. `bounds` may be null. Throws UserError if it is impossible to judge.
Verdict judge(const Config& entry, const HostTensor& reference, const HostTensor* bounds, const HostTensor& actual);

}  // namespace planish::tosa
