#pragma once

#include "import/models/source.h"
#include "io/progress.h"

namespace planish::detail {

/// Runs `work`, and reports each tensor of `model` as soon as the work has read it. The tensors that it did not read,
/// such as all of them if the cache has their packed form, are reported at its end. The caller reports the last stage.
///
/// The compiler holds a ForkDelay, under which a user's code must not run. So if there is a callback, the work runs on
/// a thread of its own, which never waits for the callback.
io::ProgressMeter watch_tensors(importer::models::LanguageSource& model, const ProgressCallback& progress,
                                const std::function<void()>& work);

}  // namespace planish::detail
