#pragma once

#include <cuda.h>

#include <vector>

#include "stand_ins/device.h"

/// Nothing is done until somebody waits, so a missing wait shows.
struct CUstream_st {
  std::vector<std::function<void()>> work;
  bool is_capturing = false;
  bool is_invalidated = false;  ///< Its capture was broken.
  bool waits_for_legacy = false;
};

namespace stand_in {

/// Takes the lock, logs the call, and checks that the context is current.
std::unique_lock<std::recursive_mutex> enter_cuda(const char* function);

}  // namespace stand_in
