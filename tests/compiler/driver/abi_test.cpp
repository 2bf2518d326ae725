#include <cstring>

#include "compiler/driver/small_model.h"

namespace planish::test {
namespace {

struct Allocations {
  int made = 0;
  int live = 0;
  bool refuse = false;
};

class Abi : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(api.session_create(loaded.model, nullptr, &session), PLANISH_OK); }
  void TearDown() override {
    api.session_destroy(session);
    EXPECT_EQ(allocations.live, 0);
  }

  void set(const std::vector<NamedTensor>& tensors) {
    inputs = tensors;
    for (int i = 0; i < 2; ++i) {
      const planish_tensor view = view_of(inputs[i].tensor);
      ASSERT_EQ(api.set_input(session, i, &view), PLANISH_OK) << api.last_error();
    }
  }

  void expect_right_run() {
    ASSERT_EQ(api.run(session), PLANISH_OK) << api.last_error();
    planish_tensor view;
    ASSERT_EQ(api.get_output(session, 0, &view), PLANISH_OK);
    HostTensor output(ElementType::f32, {view.shape, view.shape + view.ndim});
    std::memcpy(output.mutable_data(), view.data, output.buffer().size());
    EXPECT_LT(verify::compare_with_reference(*model.graph, inputs, {{"out0", output}})[0].error, 1e-5);
  }

  void expect_error(planish_status status, planish_status expected, const std::string& part) const {
    EXPECT_EQ(status, expected);
    EXPECT_NE(std::string(api.last_error()).find(part), std::string::npos) << api.last_error();
  }

  static const compiler::Artifact& artifact() {
    static const compiler::Artifact kArtifact = compiler::compile(*small_model().graph, {});
    return kArtifact;
  }

  Allocations allocations;
  planish_host host{sizeof host, &allocations,
                    [](void* user, std::size_t bytes) -> void* {
                      auto& counts = *static_cast<Allocations*>(user);
                      if (counts.refuse) return nullptr;
                      ++counts.made;
                      ++counts.live;
                      return std::malloc(bytes);
                    },
                    [](void* user, void* memory, std::size_t) {
                      --static_cast<Allocations*>(user)->live;
                      std::free(memory);
                    }};
  Case model = small_model();
  run::Library library{artifact().library};
  InstrumentedModel loaded{library, &host};
  const planish_api& api = loaded.api;
  planish_session* session = nullptr;
  std::vector<NamedTensor> inputs;
};

}  // namespace

TEST_F(Abi, DescribesTheModel) {
  EXPECT_EQ(api.version, 1U);
  EXPECT_EQ(api.size, sizeof(planish_api));
  ASSERT_EQ(api.info->num_inputs, 2);
  const planish_tensor_info& output = *api.info->outputs[0];
  EXPECT_STREQ(output.name, "out0");
  EXPECT_EQ(Extents(output.shape, output.shape + output.ndim), (Extents{-1, -1, 22, 32}));
  EXPECT_STREQ(output.dim_names[1], "h - 2");
  EXPECT_EQ(std::tuple(output.dtype.code, output.dtype.bits, output.dtype.lanes), std::tuple(PLANISH_FLOAT, 32, 1));
  std::int64_t index = 0;
  EXPECT_EQ(api.find_input(loaded.model, "in1", &index), PLANISH_OK);
  EXPECT_EQ(index, 1);
}

// Programs built against version 1 rely on these.
TEST_F(Abi, KeepsItsLayout) {
  EXPECT_EQ(sizeof(planish_tensor), 48U);
  EXPECT_EQ(offsetof(planish_tensor, dtype), 20U);
  EXPECT_EQ(offsetof(planish_tensor_info, dim_names), 32U);
  EXPECT_EQ(offsetof(planish_model_info, description), 64U);
  EXPECT_EQ(offsetof(planish_host, parallel_for), 32U);
  EXPECT_EQ(offsetof(planish_model_options, parameters_size), 24U);
  EXPECT_EQ(offsetof(planish_session_options, stream), 24U);
  EXPECT_EQ(offsetof(planish_api, set_arena), 128U);
}

TEST_F(Abi, OneSessionServesEverySizeAndAllocatesOnlyToGrow) {
  for (const auto& [batch, height] : {std::pair(3, 17), {1, 3}, {2, 7}, {3, 17}}) {
    set(small_inputs(batch, batch, height));
    expect_right_run();
  }
  EXPECT_EQ(allocations.made, 1);
}

TEST_F(Abi, SaysWhatItExpectedAndStaysUsable) {
  const planish_status invalid = PLANISH_INVALID_ARGUMENT;
  std::int64_t index = 0;
  planish_tensor view;
  expect_error(api.find_input(loaded.model, "data", &index), invalid, "no input named 'data'; expected 'in0', 'in1'");
  expect_error(api.find_output(loaded.model, "y", &index), invalid, "expected 'out0'");
  expect_error(api.run(session), invalid, "'in0' has not been set");
  expect_error(api.get_output(session, 0, &view), invalid, "only after a run");
  expect_error(api.set_input(session, 0, nullptr), invalid, "'tensor' is NULL");
  expect_error(api.truncate_state(session, 1), invalid, "holds 0");
  EXPECT_EQ(api.truncate_state(session, 0), PLANISH_OK);

  const HostTensor good = small_inputs(0, 1, 5)[0].tensor;
  const Extents strides{1, 1, 1, 1};
  const auto set_changed = [&](const std::function<void(planish_tensor&)>& change) {
    view = view_of(good);
    change(view);
    return api.set_input(session, 0, &view);
  };
  expect_error(set_changed([](auto& t) { t.ndim = 3; }), invalid, "expected f32[n,h,24,32], got f32[1,5,24]");
  expect_error(set_changed([](auto& t) { t.dtype.bits = 64; }), invalid, "got f64[1,5,24,32]");
  expect_error(set_changed([&](auto& t) { t.strides = strides.data(); }), invalid, "dense");
  expect_error(set_changed([](auto& t) { t.byte_offset = 1; }), invalid, "misaligned");
  expect_error(set_changed([](auto& t) { t.device.type = 2; }), invalid, "another device");
  expect_error(api.set_input(session, 2, &view), invalid, "no input 2");

  set({small_inputs(0, 1, 5)[0], small_inputs(0, 2, 5)[1]});
  expect_error(api.run(session), invalid, "'in1': axis 0 is 2, but 'n' is 1");
  set(small_inputs(0, 1, 2));
  expect_error(api.run(session), invalid, "the window spans 3");
  set(small_inputs(0, 1, 5));
  allocations.refuse = true;
  expect_error(api.run(session), PLANISH_OUT_OF_MEMORY, "could not allocate");
  allocations.refuse = false;
  expect_right_run();
}

TEST_F(Abi, RefusesAnInputThatTheRunWouldOverwrite) {
  set(small_inputs(0, 1, 5));
  expect_right_run();
  planish_tensor output;
  ASSERT_EQ(api.get_output(session, 0, &output), PLANISH_OK);
  output.shape = inputs[1].tensor.shape().data();
  ASSERT_EQ(api.set_input(session, 1, &output), PLANISH_OK);
  expect_error(api.run(session), PLANISH_INVALID_ARGUMENT, "pass a copy");
}

TEST_F(Abi, RunsInTheCallersArena) {
  set(small_inputs(0, 2, 9));
  std::size_t bytes = 0;
  ASSERT_EQ(api.arena_size(session, &bytes), PLANISH_OK);
  Buffer arena = Buffer::allocate(bytes);
  ASSERT_EQ(api.set_arena(session, arena.mutable_data(), bytes - 1), PLANISH_OK);
  expect_error(api.run(session), PLANISH_OUT_OF_MEMORY, fmt::format("need {}", bytes));
  ASSERT_EQ(api.set_arena(session, arena.mutable_data(), bytes), PLANISH_OK);
  expect_right_run();
  EXPECT_EQ(allocations.made, 0);
}

TEST_F(Abi, CancelStopsOneRun) {
  run::Session own(library);
  own.set_inputs(model.inputs);
  library.api().cancel(own.handle());
  EXPECT_EQ(library.api().run(own.handle()), PLANISH_CANCELLED);
  EXPECT_LT(error_of_run(own, model, model.inputs), 1e-5);
}

TEST_F(Abi, ReadsOlderAndNewerOptions) {
  struct {
    planish_session_options known;
    std::int64_t from_the_future;
  } options{{sizeof options, 1}, 1};
  planish_session* other = nullptr;
  expect_error(api.session_create(loaded.model, &options.known, &other), PLANISH_INVALID_ARGUMENT,
               "newer than this library");
  options.from_the_future = 0;
  EXPECT_EQ(api.session_create(loaded.model, &options.known, &other), PLANISH_OK);
  api.session_destroy(other);
  options.known.device.type = 2;
  EXPECT_EQ(api.session_create(loaded.model, &options.known, &other), PLANISH_UNSUPPORTED_DEVICE);
  options.known.size = offsetof(planish_session_options, device);
  EXPECT_EQ(api.session_create(loaded.model, &options.known, &other), PLANISH_OK);
  api.session_destroy(other);
}

}  // namespace planish::test
