#include "run/module/instance.h"

#include <algorithm>

#include "base/error.h"
#include "planish/runtime.h"
#include "run/abi_types.h"
#include "run/module/queues.h"
#include "run/module/types.h"
#include "run/timing.h"

namespace planish {
namespace {

bool overlap(std::uintptr_t a, std::size_t a_bytes, std::uintptr_t b, std::size_t b_bytes) {
  return a < b + b_bytes && b < a + a_bytes;
}

/// What `Instance::run` needs to know about host arrays and about device arrays.
template <class Array>
struct ArrayTraits;

template <>
struct ArrayTraits<NDArray> {
  static NDArray view(const planish_tensor& tensor) {
    return {tensor.data, to_public(run::from_abi(tensor.dtype)), {tensor.shape, tensor.shape + tensor.ndim}};
  }
  static planish_tensor input(const NDArray& array, std::vector<NDArray>& copies) {
    return tensor(array.is_dense() ? array : copies.emplace_back(array.copy()));
  }
  static planish_tensor tensor(const NDArray& array) {
    return {array.data,
            {PLANISH_CPU, 0},
            static_cast<std::int32_t>(array.shape.size()),
            run::to_abi(internal(array.dtype)),
            array.shape.data()};
  }
  static bool is_writable(const NDArray& array) { return array.is_dense(); }
  static bool clash(const NDArray& a, const NDArray& b) {
    const auto start = [](const NDArray& array) { return reinterpret_cast<std::uintptr_t>(array.data); };
    return b.data && b.is_dense() && overlap(start(a), a.nbytes(), start(b), b.nbytes());
  }
};

template <>
struct ArrayTraits<DeviceArray> {
  static DeviceArray view(const planish_tensor& tensor) { return DeviceArray::view(tensor); }
  static planish_tensor input(const DeviceArray& array, std::vector<DeviceArray>& /*copies*/) { return array.tensor(); }
  static planish_tensor tensor(const DeviceArray& array) { return array.tensor(); }
  /// The C interface takes no offset for an output.
  static bool is_writable(const DeviceArray& array) { return array.byte_offset == 0; }
  static bool clash(const DeviceArray& a, const DeviceArray& b) {
    const auto start = [](const DeviceArray& array) {
      return reinterpret_cast<std::uintptr_t>(array.data) + array.byte_offset;
    };
    return (a.device.type == PLANISH_CUDA || a.data == b.data) && b.data &&
           overlap(start(a), a.nbytes(), start(b), b.nbytes());
  }
};

/// Calls `body` at least a few times, and until `seconds` have passed.
template <class Body>
void repeat_for(double seconds, const Body& body) {
  constexpr int kFewest = 3;
  constexpr int kMost = 100'000;
  const run::Stopwatch watch;
  for (int count = 0; count < kFewest || (count < kMost && watch.seconds() < seconds); ++count) body();
}

/// The session reads the arrays in place, so the caller keeps the dense copies that are returned until it has run.
template <class Array>
std::vector<Array> set_inputs(const run::Library& library, const run::Session& session,
                              const std::vector<Array>& inputs) {
  std::vector<Array> copies;
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    const planish_tensor view = ArrayTraits<Array>::input(inputs[i], copies);
    library.check(library.api().set_input(session.handle(), i, &view));
  }
  return copies;
}

}  // namespace

Instance::Instance(run::Code code, Buffer parameters, int threads, std::string device)
    : library_(std::move(code), std::move(parameters), planish_runtime_host()),
      threads_(threads),
      device_(std::move(device)),
      results_(library_.api().info->num_outputs) {
  idle_[0].push_back(take_session(false));
}

std::unique_ptr<run::Session> Instance::take_session(bool on_device) {
  auto& idle = idle_[on_device ? 1 : 0];
  if (const std::scoped_lock lock(mutex_); !idle.empty()) {
    std::unique_ptr<run::Session> session = std::move(idle.back());
    idle.pop_back();
    return session;
  }
  return make_session(on_device);
}

std::unique_ptr<run::Session> Instance::make_session(bool on_device) const {
  planish_session_options options{.threads = threads_};
  if (on_device) options.flags = PLANISH_SESSION_DEVICE_TENSORS;
  if (device_ != "cpu") options.device = parse_device(device_);
  // OpenCL buffers belong to a context, so the session must use the device arrays' queue. CUDA has one context a
  // device.
  if (options.device.type == PLANISH_OPENCL) options.stream = device_stream(device_);
  return std::make_unique<run::Session>(library_, options);
}

template <class Array>
std::vector<Array> Instance::run(const std::vector<Array>& inputs, const std::vector<Array>* destinations) {
  using Arrays = ArrayTraits<Array>;
  constexpr bool kIsOnDevice = std::is_same_v<Array, DeviceArray>;
  const planish_api& api = library_.api();
  std::unique_ptr<run::Session> session = take_session(kIsOnDevice);
  const std::vector<Array> copies = set_inputs(library_, *session, inputs);

  std::vector<Array> outputs(api.info->num_outputs);
  const auto place_output = [&](std::int64_t i, const planish_tensor& tensor) -> const Array& {
    const Array wanted = Arrays::view(tensor);
    if (destinations) {
      const Array& given = (*destinations)[i];
      if (given.shape != wanted.shape) {
        throw UserError("output '{}': expected {}, got {}", api.info->outputs[i]->name, describe(wanted),
                        describe(given));
      }
      const auto clashes = [&](const Array& other) { return Arrays::clash(given, other); };
      if (Arrays::is_writable(given) && std::ranges::none_of(inputs, clashes) && std::ranges::none_of(outputs, clashes))
        return outputs[i] = given;
    }
    if constexpr (kIsOnDevice) {
      return outputs[i] = results_.take(i, device_, wanted.shape, wanted.dtype);
    } else {
      return outputs[i] = NDArray::empty(wanted.shape, wanted.dtype);
    }
  };
  // Outputs whose size depends on data stay in the session, and are copied.
  planish_tensor tensor;
  std::vector<std::int64_t> unplaced;
  for (std::int64_t i = 0; i < api.info->num_outputs; ++i) {
    library_.check(api.plan_output(session->handle(), i, &tensor));
    if (std::count(tensor.shape, tensor.shape + tensor.ndim, -1) > 0) {
      unplaced.push_back(i);
      continue;
    }
    const Array& output = place_output(i, tensor);
    library_.check(api.set_output(session->handle(), i, output.data, output.nbytes()));
  }
  // Any session may serve any call, so no state may carry over from the previous one.
  library_.check(api.truncate_state(session->handle(), 0));
  session->run();
  for (const std::int64_t i : unplaced) {
    library_.check(api.get_output(session->handle(), i, &tensor));
    place_output(i, tensor).copy_from(Arrays::view(tensor));
  }
  for (std::size_t i = 0; destinations && i < outputs.size(); ++i) {
    if (outputs[i].data != (*destinations)[i].data) (*destinations)[i].copy_from(outputs[i]);
  }
  const std::scoped_lock lock(mutex_);
  idle_[kIsOnDevice ? 1 : 0].push_back(std::move(session));
  return outputs;
}

template std::vector<NDArray> Instance::run(const std::vector<NDArray>&, const std::vector<NDArray>*);
template std::vector<DeviceArray> Instance::run(const std::vector<DeviceArray>&, const std::vector<DeviceArray>*);

Timing Instance::benchmark(const std::vector<NDArray>& inputs, double seconds, bool profile) const {
  // An idle session still points at the outputs of its last caller.
  const std::unique_ptr<run::Session> session = make_session(false);
  const std::vector<NDArray> copies = set_inputs(library_, *session, inputs);
  // Each run starts without state, as a call does. A language model would otherwise fill its context.
  const auto forget = [&] { library_.check(library_.api().truncate_state(session->handle(), 0)); };
  std::vector<double> times;
  const auto time_run = [&] {
    forget();
    const run::Stopwatch watch;
    session->run();
    times.push_back(watch.seconds());
  };
  repeat_for(seconds / 5, time_run);
  times.clear();
  repeat_for(seconds, time_run);
  Timing timing{std::ssize(times), run::quantile(times, 0.5), std::ranges::min(times)};
  if (!profile) return timing;
  std::vector<std::vector<double>> steps(library_.api().info->num_steps);
  repeat_for(seconds, [&] {
    forget();
    const std::vector<double> step_times = session->run_profiled();
    for (std::size_t i = 0; i < steps.size(); ++i) steps[i].push_back(step_times[i]);
  });
  for (const std::vector<double>& step : steps) timing.step_seconds.push_back(run::quantile(step, 0.5));
  return timing;
}

}  // namespace planish
