#include "run/library.h"

#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "run/abi_types.h"
#include "run/names.h"

namespace planish::run {

Buffer map_parameters(const std::string& path) {
  if (path.empty()) return {};
  Buffer parameters = map_file(path);
  if (parameters.size() == 0) throw UserError("{}: the parameter file is empty", path);
  return parameters;
}

Library::Library(Code code, Buffer parameters, const planish_host* host)
    : api_(std::move(code)), parameters_(std::move(parameters)), model_(nullptr, api_->model_destroy) {
  const planish_model_options options{sizeof options, host, parameters_.data(), parameters_.size()};
  planish_model* model = nullptr;
  check(api_->model_create(&options, &model));
  model_.reset(model);
}

void Library::check(planish_status status) const {
  check_weights_();
  if (status != PLANISH_OK) throw UserError("{}", api_->last_error());
}

Session::Session(const Library& library, planish_session_options options)
    : library_(library), session_(nullptr, library.api().session_destroy) {
  const planish_model_info& info = *library.api().info;
  entry_ = {sizeof entry_, "", info.num_inputs, info.inputs, info.num_outputs, info.outputs, info.num_steps};
  options.size = sizeof options;
  planish_session* session = nullptr;
  library_.check(library_.api().session_create(library_.model(), &options, &session));
  session_.reset(session);
}

void Session::select_entry(const std::string& name) {
  const planish_api& api = library_.api();
  PLANISH_CHECK(api.size > offsetof(planish_api, select_entry));
  std::int64_t index = 0;
  library_.check(api.find_entry(library_.model(), name.c_str(), &index));
  library_.check(api.select_entry(session_.get(), index));
  entry_ = *api.info->entries[index];
}

void Session::set_inputs(const std::vector<NamedTensor>& inputs) {
  const planish_api& api = library_.api();
  std::vector<planish_tensor_info> infos;
  for (const planish_tensor_info* info : std::span(entry_.inputs, entry_.num_inputs)) infos.push_back(*info);
  for (const auto& [name, tensor] : inputs) {
    const auto index = static_cast<std::int64_t>(index_of("input", infos, name));
    // The C interface has no code for some of the types that files hold.
    const planish_tensor_info& expected = *entry_.inputs[index];
    if (tensor.dtype() != from_abi(expected.dtype)) {
      throw UserError("input '{}': expected {}[{}], got {}", name, name_of(from_abi(expected.dtype)),
                      join(std::span(expected.dim_names, expected.ndim), ","),
                      describe(tensor.dtype(), tensor.shape()));
    }
    const planish_tensor view{.data = const_cast<std::byte*>(tensor.buffer().data()),
                              .device = {PLANISH_CPU, 0},
                              .ndim = tensor.rank(),
                              .dtype = expected.dtype,
                              .shape = tensor.shape().data()};
    library_.check(api.set_input(session_.get(), index, &view));
    inputs_[index] = tensor;
  }
}

std::vector<double> Session::run_profiled() {
  std::vector<double> seconds(entry_.num_steps);
  library_.check(library_.api().run_profiled(session_.get(), seconds.data()));
  return seconds;
}

std::vector<NamedTensor> Session::outputs() const {
  const planish_api& api = library_.api();
  std::vector<NamedTensor> outputs;
  for (std::int64_t i = 0; i < entry_.num_outputs; ++i) {
    planish_tensor view;
    library_.check(api.get_output(session_.get(), i, &view));
    HostTensor copy(from_abi(view.dtype), Extents(view.shape, view.shape + view.ndim));
    if (copy.size() > 0) std::memcpy(copy.mutable_data(), view.data, copy.buffer().size());
    outputs.push_back({entry_.outputs[i]->name, copy});
  }
  return outputs;
}

std::vector<NamedTensor> Session::states() const {
  const planish_api& api = library_.api();
  PLANISH_CHECK(api.size > offsetof(planish_api, read_state));
  std::vector<NamedTensor> states;
  for (std::int64_t i = 0; i < api.info->num_states; ++i) {
    const planish_state_info& info = *api.info->states[i];
    Extents shape(1);
    library_.check(api.pool_size(session_.get(), info.pool, shape.data()));
    shape.insert(shape.end(), info.shape, info.shape + info.ndim);
    HostTensor copy(from_abi(info.dtype), shape);
    library_.check(api.read_state(session_.get(), i, 0, copy.mutable_data(), copy.buffer().size()));
    states.push_back({info.name, copy});
  }
  return states;
}

}  // namespace planish::run
