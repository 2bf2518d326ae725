#include "planish/module.h"

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/fork.h"
#include "base/text.h"
#include "run/abi_types.h"
#include "run/description.h"
#include "run/module/held_weights.h"
#include "run/module/instance.h"
#include "run/module/types.h"
#include "run/names.h"

namespace planish {
namespace {

using Json = nlohmann::ordered_json;

std::string name_of(const File& file, std::string_view role) {
  const auto* path = std::get_if<std::filesystem::path>(&file);
  return path ? path->string() : fmt::format("the {}'s bytes", role);
}

Buffer contents_of(const File& file) {
  const auto* path = std::get_if<std::filesystem::path>(&file);
  return path ? map_file(*path) : Buffer::copy_of(std::get<std::span<const std::byte>>(file));
}

std::vector<TensorInfo> tensors_of(std::span<const planish_tensor_info* const> tensors) {
  std::vector<TensorInfo> infos;
  for (const planish_tensor_info* tensor : tensors) {
    infos.push_back({tensor->name,
                     to_public(run::from_abi(tensor->dtype)),
                     {tensor->shape, tensor->shape + tensor->ndim},
                     {tensor->dim_names, tensor->dim_names + tensor->ndim}});
  }
  return infos;
}

std::vector<TensorInfo> tensors_of(const Json& tensors) {
  std::vector<TensorInfo> infos;
  for (const Json& tensor : tensors) {
    TensorInfo& info =
        infos.emplace_back(TensorInfo{tensor.at("name"), dtype_named(tensor.at("dtype").get<std::string>())});
    for (const Json& size : tensor.at("shape")) {
      info.shape.push_back(size.is_string() ? -1 : size.get<std::int64_t>());
      info.dim_names.push_back(size.is_string() ? size.get<std::string>() : size.dump());
    }
  }
  return infos;
}

void check_index(std::string_view kind, const std::vector<TensorInfo>& tensors, std::size_t index) {
  if (index >= tensors.size()) throw UserError("there is no {} {}; the model has {}", kind, index, tensors.size());
}

template <class Array>
void check_type(std::string_view kind, const TensorInfo& expected, const Array& given) {
  const auto fits = [](std::int64_t wanted, std::int64_t extent) { return wanted < 0 || wanted == extent; };
  if (given.dtype == expected.dtype && std::ranges::equal(expected.shape, given.shape, fits)) return;
  throw UserError("{} '{}': expected {}, got {}", kind, expected.name, expected.type(), describe(given));
}

template <class Array>
void check_types(std::string_view kind, const std::vector<TensorInfo>& expected, const std::vector<Array>& given) {
  if (given.size() != expected.size())
    throw UserError("the model's {}s are {}, but {} were given", kind, run::quoted_names(expected), given.size());
  for (std::size_t i = 0; i < given.size(); ++i) check_type(kind, expected[i], given[i]);
}

void check_place(std::string_view kind, const TensorInfo& expected, const DeviceArray& given,
                 const std::string& device) {
  if (given.device_name() == device) return;
  throw UserError("{} '{}' is on {}, but the model runs on {}; copy it there", kind, expected.name, given.device_name(),
                  device);
}

void check_places(std::string_view kind, const std::vector<TensorInfo>& expected, const std::vector<DeviceArray>& given,
                  const std::string& device) {
  check_types(kind, expected, given);
  for (std::size_t i = 0; i < given.size(); ++i) check_place(kind, expected[i], given[i], device);
}

std::string device_of(const Json& description, int id) {
  const std::string kind = description.value("device", "cpu");
  if (kind == "cpu" && id != 0) throw UserError("device is {}, but the model runs on the CPU; leave it 0", id);
  return kind == "cpu" ? kind : fmt::format("{}:{}", kind, id);
}

/// A description without the keys that exporting chooses, so that a Model's graph JSON matches every library that it
/// exports.
nlohmann::json computation_in(nlohmann::json description) {
  for (const char* key : {"name", "holds_weights", "system_lib"}) description.erase(key);
  return description;
}

using Input = std::variant<std::monostate, NDArray, DeviceArray>;

template <class Array>
std::vector<Array> all_set(const std::vector<TensorInfo>& inputs, std::vector<Input> given) {
  std::vector<Array> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (std::holds_alternative<std::monostate>(given[i]))
      throw UserError("input '{}' has not been set; expected {}", inputs[i].name, inputs[i].type());
    if (!std::holds_alternative<Array>(given[i]))
      throw UserError("input '{}' is in host memory, but others are on the device; copy it there", inputs[i].name);
    values.push_back(std::get<Array>(std::move(given[i])));
  }
  return values;
}

std::atomic<const detail::WeightPacker*> lent_packer = nullptr;

const detail::WeightPacker& weight_packer() {
  if (const detail::WeightPacker* packer = lent_packer) return *packer;
  throw Error(
      "weights by name need libplanish, or the package planish, which this program has not loaded; without it, give "
      "load_params a parameter file that pack wrote");
}

}  // namespace

void detail::set_weight_packer(const WeightPacker* packer) { lent_packer = packer; }

struct Module::State {
  std::string name;
  std::string graph_json;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  run::Code code;
  int threads = 0;
  int device_number = 0;
  std::string device;
  std::string why_not_ready;
  bool is_stateful = false;
  detail::ModuleParts foreign;  ///< Set in place of `code` if this machine cannot run the library.

  /// Guards the members below. No array is released under it, since an array's owner may run anyone's code.
  BriefMutex mutex;
  std::shared_ptr<Instance> instance;
  std::shared_ptr<const detail::Compilation> source;
  bool is_source_current = false;
  std::vector<Input> given;
  std::vector<NDArray> results;

  void set(std::size_t index, Input value) {
    const std::scoped_lock lock(mutex);
    given[index].swap(value);
  }

  std::shared_ptr<Instance> ready() {
    const std::scoped_lock lock(mutex);
    if (!instance) throw Error(why_not_ready);
    if (is_stateful) {
      throw UserError(
          "'{}' keeps its KV cache in a session, but a module remembers nothing between calls; export the library and "
          "call its C interface, or compile it without stateful",
          name);
    }
    return instance;
  }
};

std::string TensorInfo::type() const { return fmt::format("{}[{}]", name_of(internal(dtype)), join(dim_names, ",")); }

Module::Module(const planish_api* api, const LoadOptions& options) : Module(run::hold_code(api), options) {}

Module::Module(std::shared_ptr<const planish_api> api, const LoadOptions& options) : state_(std::make_shared<State>()) {
  if (!api) throw Error("a Module needs a library's table of functions, not NULL");
  if (options.threads < 0) throw UserError("threads is {}; expected a count, or 0 for all", options.threads);
  const planish_model_info& info = *api->info;
  State& state = *state_;
  state.name = info.name;
  state.graph_json = info.description;
  state.inputs = tensors_of(std::span(info.inputs, info.num_inputs));
  state.outputs = tensors_of(std::span(info.outputs, info.num_outputs));
  state.given.resize(state.inputs.size());
  state.code = std::move(api);
  state.threads = options.threads;
  state.device_number = options.device;
  state.why_not_ready =
      fmt::format("'{}' holds no weights; call load_params with its parameter file first", state.name);

  const Json description = Json::parse(state.graph_json);
  state.device = device_of(description, options.device);
  state.is_stateful = description.value("annotations", Json::object()).contains("stateful");
  if (options.graph) {
    const std::string graph = name_of(*options.graph, "graph");
    if (computation_in(run::read_description(contents_of(*options.graph), graph)) != computation_in(description)) {
      throw UserError("{}: this graph does not belong to the library '{}'; use the one that was written with it", graph,
                      state.name);
    }
  }
  if (options.params) {
    load_params(*options.params);
  } else if (description.at("holds_weights").get<bool>()) {
    state.instance = std::make_shared<Instance>(state.code, Buffer(), state.threads, state.device);
  }
}

Module::Module(const std::string& graph_json, std::string reason, detail::ModuleParts parts)
    : state_(std::make_shared<State>()) {
  const Json description = Json::parse(graph_json);
  state_->name = description.at("name");
  state_->graph_json = graph_json;
  state_->device = device_of(description, 0);
  state_->inputs = tensors_of(description.at("inputs"));
  state_->outputs = tensors_of(description.at("outputs"));
  state_->given.resize(state_->inputs.size());
  state_->why_not_ready = std::move(reason);
  state_->foreign = std::move(parts);
}

const std::string& Module::name() const { return state_->name; }
const std::vector<TensorInfo>& Module::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Module::outputs() const { return state_->outputs; }
const std::string& Module::graph_json() const { return state_->graph_json; }
const std::string& Module::device() const { return state_->device; }
std::size_t Module::input_index(std::string_view name) const { return run::index_of("input", inputs(), name); }
std::size_t Module::output_index(std::string_view name) const { return run::index_of("output", outputs(), name); }

bool Module::has_weights() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->instance || !state_->code;
}

void Module::load_params(const File& params) {
  if (!state_->code) throw Error(state_->why_not_ready);
  Buffer contents = contents_of(params);
  std::shared_ptr<Instance> instance;
  try {
    if (contents.size() == 0) throw UserError("the parameter file is empty");
    instance = std::make_shared<Instance>(state_->code, std::move(contents), state_->threads, state_->device);
  } catch (const UserError& error) {
    throw UserError("{}: {}", name_of(params, "parameter file"), error.what());
  }
  const std::scoped_lock lock(state_->mutex);
  state_->instance.swap(instance);
  state_->is_source_current = false;
}

void Module::load_params(const WeightMap& weights) {
  if (!state_->code) throw Error(state_->why_not_ready);
  // Packing takes too long to hold the lock. If another thread replaces weights meanwhile, this starts again from
  // those.
  for (bool is_done = false; !is_done;) {
    const detail::HeldWeights held = held_weights();
    detail::HeldWeights next = weight_packer().replace(*this, held, weights);
    auto instance = std::make_shared<Instance>(state_->code, next.packed, state_->threads, state_->device);
    const std::scoped_lock lock(state_->mutex);
    is_done = !state_->instance || state_->instance->parameters().data() == held.packed.data();
    if (!is_done) continue;
    state_->instance.swap(instance);
    state_->source.swap(next.source);
    state_->is_source_current = next.is_source_current;
  }
}

WeightMap Module::get_params() const {
  if (!has_weights()) throw Error(state_->why_not_ready);
  return weight_packer().read(*this, held_weights());
}

detail::HeldWeights Module::held_weights() const {
  const std::scoped_lock lock(state_->mutex);
  return {state_->instance ? state_->instance->parameters() : Buffer(), state_->source, state_->is_source_current};
}

void Module::set_source(std::shared_ptr<const detail::Compilation> source) {
  const std::scoped_lock lock(state_->mutex);
  state_->source.swap(source);
  state_->is_source_current = true;
}

Module Module::with_threads(int threads) const {
  if (!state_->code) throw Error(state_->why_not_ready);
  Module other(state_->code, {.threads = threads, .device = state_->device_number});
  const detail::HeldWeights held = held_weights();
  if (held.packed.size() > 0)
    other.state_->instance = std::make_shared<Instance>(state_->code, held.packed, threads, state_->device);
  other.state_->source = held.source;
  other.state_->is_source_current = held.is_source_current;
  return other;
}

detail::ModuleParts Module::parts() const {
  if (!state_->code) return state_->foreign;
  const auto files = std::make_shared<std::pair<Buffer, Buffer>>(run::file_of(state_->code), held_weights().packed);
  return {files->first.bytes(), files->second.bytes(), state_->threads, state_->device_number, files};
}

std::map<std::string, NDArray> Module::run(const std::map<std::string, NDArray>& inputs) const {
  std::vector<Input> given(state_->inputs.size());
  for (const auto& [name, value] : inputs) given[input_index(name)] = value;
  std::vector<NDArray> results = (*this)(all_set<NDArray>(state_->inputs, std::move(given)));
  std::map<std::string, NDArray> named;
  for (std::size_t i = 0; i < results.size(); ++i) named.emplace(outputs()[i].name, std::move(results[i]));
  return named;
}

std::vector<NDArray> Module::operator()(const std::vector<NDArray>& inputs) const {
  check_types("input", state_->inputs, inputs);
  return state_->ready()->run(inputs);
}

void Module::run_into(const std::vector<NDArray>& inputs, const std::vector<NDArray>& outputs) const {
  check_types("input", state_->inputs, inputs);
  check_types("output", state_->outputs, outputs);
  state_->ready()->run(inputs, &outputs);
}

Timing Module::benchmark(const std::vector<NDArray>& inputs, double seconds, bool profile) const {
  check_types("input", state_->inputs, inputs);
  return state_->ready()->benchmark(inputs, seconds, profile);
}

std::vector<DeviceArray> Module::run_on_device(const std::vector<DeviceArray>& inputs) const {
  check_places("input", state_->inputs, inputs, device());
  return state_->ready()->run(inputs);
}

void Module::run_on_device(const std::vector<DeviceArray>& inputs, const std::vector<DeviceArray>& outputs) const {
  check_places("input", state_->inputs, inputs, device());
  check_places("output", state_->outputs, outputs, device());
  state_->ready()->run(inputs, &outputs);
}

void Module::set_input(std::size_t index, NDArray value) {
  check_index("input", inputs(), index);
  check_type("input", inputs()[index], value);
  state_->set(index, std::move(value));
}

void Module::set_input(std::size_t index, DeviceArray value) {
  check_index("input", inputs(), index);
  check_type("input", inputs()[index], value);
  check_place("input", inputs()[index], value, device());
  state_->set(index, std::move(value));
}

void Module::run() {
  std::unique_lock lock(state_->mutex);
  std::vector<Input> given = state_->given;
  lock.unlock();
  std::vector<NDArray> results;
  if (std::ranges::any_of(given, [](const Input& input) { return std::holds_alternative<DeviceArray>(input); })) {
    std::ranges::transform(run_on_device(all_set<DeviceArray>(inputs(), std::move(given))), std::back_inserter(results),
                           &DeviceArray::to_host);
  } else {
    results = (*this)(all_set<NDArray>(inputs(), std::move(given)));
  }
  lock.lock();
  state_->results = std::move(results);
}

NDArray Module::get_output(std::size_t index) const {
  check_index("output", outputs(), index);
  const std::scoped_lock lock(state_->mutex);
  if (state_->results.empty()) throw Error("there are outputs only after run()");
  return state_->results[index];
}

}  // namespace planish
