// Loads a bundle's library on a device, and runs it.
#pragma once

#include <nlohmann/json.hpp>

#include "bundle/cases.h"
#include "planish/device.h"
#include "run/library.h"

namespace planish::test {

/// One case on one device.
struct Visit {
  BundledCase tried;
  std::string folder;  ///< The case's.
  std::string device;  ///< As in "cuda:0".
  DeviceKind kind;
  Case made;
};

/// A library with its weights, which are drawn and packed on all cores.
class LoadedLibrary {
 public:
  /// Shares the packed weights of `sibling` if they fit.
  LoadedLibrary(const Visit& visit, std::size_t number, const LoadedLibrary* sibling = nullptr);

  /// Compiles this CUDA source in place of the library's newest machine code. Call it before there is a session.
  void replace_kernels(const std::string& path);

  nlohmann::ordered_json description;
  run::Library library;

 private:
  std::string cubin_;
};

/// A session whose tensors are all on the host, or all on the device.
class Runner {
 public:
  Runner(const Visit& visit, const run::Library& library, bool on_device);

  /// Copies them to memory that stays the same while their sizes do, so that CUDA replays its graph.
  void set_inputs(const std::vector<NamedTensor>& inputs);
  /// Fills the last run's outputs with NaN, so that a run that writes nothing shows.
  void spoil_outputs() const;
  void truncate(std::int64_t positions) const;
  std::vector<NamedTensor> outputs() const;

  /// Adds tokens to a language model's sequence. The logits of the last `wanted` are valid until the next run.
  std::span<const float> extend(const Extents& tokens, std::int64_t wanted);

  run::Session session;

 private:
  planish_tensor output(std::int64_t index) const;
  void place_outputs();

  const run::Library& library_;
  std::string device_;  ///< Empty for tensors on the host.
  std::vector<NDArray> host_inputs_;
  std::vector<DeviceArray> device_inputs_;
  std::vector<DeviceArray> device_outputs_;
};

Extents seeded_tokens(const LlamaShape& shape, std::int64_t count);

/// Returns the largest error. Throws UserError if that is beyond the case's tolerance.
double check_case(const Visit& visit);

/// Prepares, calls `await_turn`, and then prints its timings. Returns those that run.py compares with peers.
nlohmann::json time_case(const Visit& visit, const std::function<void()>& await_turn);

}  // namespace planish::test
