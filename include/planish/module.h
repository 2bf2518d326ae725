// Loading and running compiled models. This needs only libplanish_runtime, which holds no compiler.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "planish/abi.h"
#include "planish/device.h"

#pragma GCC visibility push(default)
namespace planish {

/// The path of a file, or its contents. Contents are copied.
using File = std::variant<std::filesystem::path, std::span<const std::byte>>;

/// A model's weights, by their names.
using WeightMap = std::map<std::string, NDArray>;

struct TensorInfo {
  std::string name;
  Dtype dtype;
  Extents shape;                       ///< -1 where a size is free.
  std::vector<std::string> dim_names;  ///< Each size as text: "3", "batch".

  /// "f32[batch,3]"
  std::string type() const;
};

struct LoadOptions {
  std::optional<File> graph = {};   ///< The graph JSON, which is checked against the library.
  std::optional<File> params = {};  ///< The parameter file. Or call `load_params` later.
  int threads = 0;                  ///< 0 uses every core that the process is allowed.
  int device = 0;                   ///< Which GPU, of the kind that the library was compiled for.
};

struct Timing {
  std::int64_t runs;
  double median_seconds;
  double min_seconds;
  /// If a profile was asked for, the median time of each kernel call, in the order of the graph JSON's "steps".
  std::vector<double> step_seconds = {};
};

namespace detail {
struct Compilation;
struct HeldWeights;

/// The arguments from which `load_module` would make the same module again, for pickling.
struct ModuleParts {
  std::span<const std::byte> library = {};  ///< Empty if the program links it.
  std::span<const std::byte> params = {};   ///< Empty without a parameter file.
  int threads = 0;
  int device = 0;
  std::shared_ptr<const void> owner = {};
};
}  // namespace detail

/// A compiled model or function. Copies refer to the same one. Mistakes throw Error, and leave it usable.
class Module {
 public:
  /// For a model that the program links: `Module(resnet18_api())`.
  explicit Module(const planish_api* api, const LoadOptions& options = {});
  /// For a library that stays loaded as long as `api` has an owner.
  explicit Module(std::shared_ptr<const planish_api> api, const LoadOptions& options = {});

  const std::string& name() const;
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::string& graph_json() const;
  std::size_t input_index(std::string_view name) const;
  std::size_t output_index(std::string_view name) const;

  /// Replaces the weights, or throws and keeps the old ones. Runs in progress finish with the old ones.
  void load_params(const File& params);
  /// Replaces the weights that are named and keeps the others, or throws and keeps them all. The arrays are copied.
  /// The program must link libplanish, which packs them. See docs/weights.md.
  void load_params(const WeightMap& weights);
  /// Copies of the weights, as `load_params` takes them. A Model gives each under the model's own name and shape. Any
  /// other module does so where packing only moved the elements, and gives the rest as packed. Needs libplanish too.
  WeightMap get_params() const;
  /// False for a library whose weights are in a parameter file, until that is loaded.
  bool has_weights() const;

  /// Another module, which shares this one's code and weights but runs on `threads` threads, or on all cores for 0.
  Module with_threads(int threads) const;
  detail::ModuleParts parts() const;
  detail::HeldWeights held_weights() const;

  // Any number of threads may call these at once. Dense inputs are read in place, and outputs are the caller's to keep.
  std::map<std::string, NDArray> run(const std::map<std::string, NDArray>& inputs) const;
  /// Inputs and outputs by position.
  std::vector<NDArray> operator()(const std::vector<NDArray>& inputs) const;
  /// Writes the outputs to the caller's arrays, which may be inputs too.
  void run_into(const std::vector<NDArray>& inputs, const std::vector<NDArray>& outputs) const;
  /// Warms up, and then times runs for `seconds`, as `planish bench` does. A profile takes as long again.
  Timing benchmark(const std::vector<NDArray>& inputs, double seconds = 1, bool profile = false) const;

  // On a GPU, the calls above copy the inputs there and the outputs back. These two leave both in its memory.
  std::vector<DeviceArray> run_on_device(const std::vector<DeviceArray>& inputs) const;
  void run_on_device(const std::vector<DeviceArray>& inputs, const std::vector<DeviceArray>& outputs) const;
  /// "cpu", or a name as `devices()` gives.
  const std::string& device() const;

  // The stepwise interface: set the inputs, run, get the outputs. An input is not copied, so each run sees its
  // contents.
  void set_input(std::size_t index, NDArray value);
  void set_input(std::string_view name, NDArray value) { set_input(input_index(name), std::move(value)); }
  /// If one input is on the GPU, all must be. The outputs still come to the host.
  void set_input(std::size_t index, DeviceArray value);
  void set_input(std::string_view name, DeviceArray value) { set_input(input_index(name), std::move(value)); }
  void run();
  NDArray get_output(std::size_t index) const;
  NDArray get_output(std::string_view name) const { return get_output(output_index(name)); }

 protected:
  /// A module for code that this machine cannot run. Any attempt to run it throws Error with `reason`.
  Module(const std::string& graph_json, std::string reason, detail::ModuleParts parts = {});
  /// Records what the code and its present weights were compiled from.
  void set_source(std::shared_ptr<const detail::Compilation> source);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Opens a shared library that Planish compiled. That runs its code, so it must be one that you trust.
Module load_module(const File& library, const LoadOptions& options = {});

/// The models and functions that were exported as system libraries, and are linked into this process or opened by it.
class SystemLibrary {
 public:
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const;
  /// If two libraries have the name, this gives the one that was loaded first.
  Module operator[](std::string_view name) const;
};

inline SystemLibrary system_lib() { return {}; }

}  // namespace planish
#pragma GCC visibility pop
