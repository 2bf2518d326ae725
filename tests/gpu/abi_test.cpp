// The C interface on a GPU, through OpenCL, which CI has.
#include <gtest/gtest.h>

#include <array>

#include "compiler/driver/pipeline.h"
#include "run/library.h"
#include "support/gpu_cases.h"

namespace planish::test {
namespace {

class GpuAbi : public testing::Test {
 protected:
  static Case make_case() {
    Case made(1);
    made.output(ops::add(made.input({4}), made.weight({4})));
    return made;
  }

  void expect_failure(planish_status status, planish_status expected, const std::string& part) const {
    EXPECT_EQ(status, expected);
    EXPECT_NE(std::string(api.last_error()).find(part), std::string::npos) << api.last_error();
  }

  static std::vector<float> output_of(const run::Session& session) {
    const HostTensor tensor = session.outputs().at(0).tensor;
    return {tensor.values<float>().begin(), tensor.values<float>().end()};
  }

  Case made = make_case();
  run::Library library{compiler::compile(*made.graph, {{find_target("opencl")}}).library};
  const planish_api& api = library.api();
  std::array<std::int64_t, 1> shape{4};
  std::array<float, 4> values{};
  planish_tensor on_host{values.data(), {PLANISH_CPU, 0}, 1, {PLANISH_FLOAT, 32, 1}, shape.data()};
};

}  // namespace

TEST_F(GpuAbi, ASessionForDeviceTensorsRefusesTheHosts) {
  const run::Session session(library, 0, PLANISH_SESSION_DEVICE_TENSORS);
  expect_failure(api.set_input(session.handle(), 0, &on_host), PLANISH_INVALID_ARGUMENT,
                 "input 'in0' is in host memory; copy it to opencl:0");
  on_host.device.type = PLANISH_CUDA;
  expect_failure(api.set_input(session.handle(), 0, &on_host), PLANISH_INVALID_ARGUMENT, "is on another device");
  expect_failure(api.set_arena(session.handle(), nullptr, 0), PLANISH_INVALID_ARGUMENT, "its own arena");
}

TEST_F(GpuAbi, ADeviceMustBeOfTheLibrarysKind) {
  planish_session* session = nullptr;
  planish_session_options options{.size = sizeof options, .device = {PLANISH_CUDA, 0}};
  expect_failure(api.session_create(library.model(), &options, &session), PLANISH_UNSUPPORTED_DEVICE, "runs on opencl");
  options.device = {PLANISH_OPENCL, 99};
  expect_failure(api.session_create(library.model(), &options, &session), PLANISH_UNSUPPORTED_DEVICE,
                 "no device opencl:99");
  EXPECT_EQ(session, nullptr);
}

TEST_F(GpuAbi, AnOutputGoesToTheCallersMemoryIfThereIsRoom) {
  run::Session session(library);
  session.set_inputs(made.inputs);
  session.run();
  const std::vector<float> expected = output_of(session);
  ASSERT_EQ(api.set_output(session.handle(), 0, values.data(), 12), PLANISH_OK);
  expect_failure(api.run(session.handle()), PLANISH_INVALID_ARGUMENT, "has room for 12 bytes");
  ASSERT_EQ(api.set_output(session.handle(), 0, values.data(), 16), PLANISH_OK);
  api.cancel(session.handle());
  expect_failure(api.run(session.handle()), PLANISH_CANCELLED, "cancelled");
  EXPECT_EQ(session.run_profiled().size(), 1U);
  EXPECT_EQ(std::vector(values.begin(), values.end()), expected);
}

}  // namespace planish::test
