// A child of `fork` has only the thread that called it, so a lock that another thread held would stay locked for ever.
// ForkDelay and BriefMutex make `fork` wait until there is no such lock.
#pragma once

#include <mutex>

namespace planish {

/// Makes `fork` wait, in every other thread, while this object lives. Use it around work that takes locks which are not
/// ours: LLVM's, lld's, the dynamic linker's and those of local statics. Delays nest, and any number of threads may
/// hold one. The work must not call a user's code or a GPU's driver, nor wait for a thread that makes a ForkDelay of
/// its own.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// A mutex that `fork` takes too, at no cost to its other users. Whoever holds it must wait for nothing else.
class BriefMutex : public std::mutex {
 public:
  BriefMutex();
  BriefMutex(const BriefMutex&) = delete;
  BriefMutex& operator=(const BriefMutex&) = delete;
  ~BriefMutex();
};

}  // namespace planish
