#pragma once

#include <array>

#include "base/fork.h"
#include "planish/module.h"
#include "run/library.h"
#include "run/module/result_pool.h"

namespace planish {

/// A library's code and weights, with a pool that has a session for each concurrent caller. Safe in any thread.
class Instance {
 public:
  Instance(run::Code code, Buffer parameters, int threads, std::string device);

  const Buffer& parameters() const { return library_.parameters(); }

  /// Takes NDArrays or DeviceArrays, whose types and number the caller has checked.
  /// Without `destinations`, the outputs get memory that no other array has.
  template <class Array>
  std::vector<Array> run(const std::vector<Array>& inputs, const std::vector<Array>* destinations = nullptr);
  Timing benchmark(const std::vector<NDArray>& inputs, double seconds, bool profile) const;

 private:
  std::unique_ptr<run::Session> make_session(bool on_device) const;
  std::unique_ptr<run::Session> take_session(bool on_device);

  run::Library library_;
  int threads_;
  std::string device_;
  ResultPool results_;
  BriefMutex mutex_;
  std::array<std::vector<std::unique_ptr<run::Session>>, 2> idle_;  ///< For host arrays, and for device arrays.
};

}  // namespace planish
