// What the C interfaces of libplanish_text and libplanish_tensors share.
#pragma once

#include "base/error.h"
#include "planish/progress.h"
#include "planish/tensors.h"

namespace planish::run {

template <class T>
T* given(T* pointer, const char* name) {
  if (!pointer) throw UserError("{} is NULL", name);
  return pointer;
}

/// Empty if `callback` is null.
inline ProgressCallback from_c(planish_progress_callback callback, void* user) {
  static_assert(static_cast<int>(Progress::Stage::done) == PLANISH_DONE);
  if (!callback) return {};
  return [=](const Progress& progress) {
    const planish_progress event{sizeof event,
                                 static_cast<planish_stage>(progress.stage),
                                 progress.tensor.c_str(),
                                 progress.tensors_done,
                                 progress.tensor_count,
                                 progress.bytes_done,
                                 progress.bytes_total};
    return callback(user, &event) == 0;
  };
}

}  // namespace planish::run
