#include "module/instance.h"

#include <cstddef>

#include "base/error.h"
#include "loader/abi_types.h"
#include "module/types.h"
#include "planish/runtime.h"

namespace planish {
namespace {

/// Both are dense.
bool overlap(const NDArray& a, const NDArray& b) {
  const auto start = [](const NDArray& array) { return reinterpret_cast<std::uintptr_t>(array.data); };
  return start(a) < start(b) + b.nbytes() && start(b) < start(a) + a.nbytes();
}

/// Libraries whose table ends before `set_output` leave their results in the session.
bool takes_destinations(const planish_api& api) { return api.size > offsetof(planish_api, set_output); }

NDArray view_of(const planish_tensor& tensor) {
  return {tensor.data, to_public(loader::from_abi(tensor.dtype)), {tensor.shape, tensor.shape + tensor.ndim}};
}

}  // namespace

Instance::Instance(loader::Code code, Buffer parameters, int threads)
    : library_(std::move(code), std::move(parameters), planish_runtime_host()), threads_(threads) {
  idle_.push_back(take_session());
}

std::unique_ptr<loader::Session> Instance::take_session() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<loader::Session>(library_, threads_);
  std::unique_ptr<loader::Session> session = std::move(idle_.back());
  idle_.pop_back();
  return session;
}

std::vector<NDArray> Instance::run(const std::vector<NDArray>& inputs, const std::vector<NDArray>* destinations) {
  const planish_api& api = library_.api();
  std::unique_ptr<loader::Session> session = take_session();
  std::vector<NDArray> copies;
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    const NDArray& input = inputs[i].is_dense() ? inputs[i] : copies.emplace_back(inputs[i].copy());
    const planish_tensor view{input.data,
                              {PLANISH_CPU, 0},
                              static_cast<std::int32_t>(input.shape.size()),
                              api.info->inputs[i]->dtype,
                              input.shape.data()};
    library_.check(api.set_input(session->handle(), i, &view));
  }

  std::vector<NDArray> outputs(api.info->num_outputs);
  const auto place_output = [&](std::int64_t i, const planish_tensor& tensor) -> const NDArray& {
    NDArray wanted = view_of(tensor);
    if (destinations) {
      const NDArray& given = (*destinations)[i];
      if (given.shape != wanted.shape) {
        throw UserError("output '{}': expected {}, got {}", api.info->outputs[i]->name, describe(wanted),
                        describe(given));
      }
      const auto clashes = [&](const NDArray& other) {
        return other.data && other.is_dense() && overlap(given, other);
      };
      if (given.is_dense() && std::ranges::none_of(inputs, clashes) && std::ranges::none_of(outputs, clashes))
        return outputs[i] = given;
    }
    return outputs[i] = NDArray::empty(std::move(wanted.shape), wanted.dtype);
  };
  // Outputs whose size depends on data stay in the session, and are copied.
  planish_tensor tensor;
  std::vector<std::int64_t> unplaced;
  for (std::int64_t i = 0; i < api.info->num_outputs; ++i) {
    if (takes_destinations(api)) library_.check(api.plan_output(session->handle(), i, &tensor));
    if (!takes_destinations(api) || std::count(tensor.shape, tensor.shape + tensor.ndim, -1) > 0) {
      unplaced.push_back(i);
      continue;
    }
    const NDArray& output = place_output(i, tensor);
    library_.check(api.set_output(session->handle(), i, output.data, output.nbytes()));
  }
  // Any session may serve any call, so none may remember one.
  library_.check(api.truncate_state(session->handle(), 0));
  session->run();
  for (const std::int64_t i : unplaced) {
    library_.check(api.get_output(session->handle(), i, &tensor));
    place_output(i, tensor).copy_from(view_of(tensor));
  }
  for (std::size_t i = 0; destinations && i < outputs.size(); ++i) {
    if (outputs[i].data != (*destinations)[i].data) (*destinations)[i].copy_from(outputs[i]);
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(session));
  return outputs;
}

}  // namespace planish
