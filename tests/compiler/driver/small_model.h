#pragma once

#include <gtest/gtest.h>

#include "compiler/driver/pipeline.h"
#include "run/library.h"
#include "support/random_graph.h"
#include "verify/compare.h"

extern "C" {
#include "runtime/core/arena.h"
#include "runtime/core/checkpoints.h"
#include "runtime/core/error.h"
#include "runtime/core/model.h"
#include "runtime/core/run.h"
#include "runtime/core/sequence.h"
#include "runtime/core/session.h"
#include "runtime/core/state.h"
#include "runtime/core/tensors.h"
#include "runtime/core/window.h"
}

namespace planish::test {

/// in0: f32[n,h,24,32] and in1: f32[n,1,1,32], through kernels that use threads and scratch memory.
inline Case small_model(std::uint64_t seed = 0) {
  Case made(seed);
  made.sizes = {{"n", 2}, {"h", 24}};
  const graph::Value x = made.input({Dim::symbol("n"), Dim::symbol("h"), 24, 32});
  const graph::Value shift = made.input({Dim::symbol("n"), 1, 1, 32});
  const graph::Value y = ops::relu(made.conv(x, 32, graph::Window::square(2, 3)));
  made.output(ops::add(made.conv(y, 32, graph::Window::square(2, 1)), shift));
  return made;
}

inline std::vector<NamedTensor> small_inputs(std::uint64_t seed, std::int64_t batch, std::int64_t height) {
  Random random(seed);
  return {{"in0", verify::random_tensor(random, ElementType::f32, {batch, height, 24, 32})},
          {"in1", verify::random_tensor(random, ElementType::f32, {batch, 1, 1, 32})}};
}

inline double error_of_run(run::Session& session, const Case& model, const std::vector<NamedTensor>& inputs) {
  session.set_inputs(inputs);
  session.run();
  return verify::compare_with_reference(*model.graph, inputs, session.outputs()).at(0).error;
}

/// A library's generated code under this program's copy of the runtime, which the sanitisers can see into.
class InstrumentedModel {
 public:
  explicit InstrumentedModel(const run::Library& library, const planish_host* host = nullptr) : api(library.api()) {
    api.last_error = planish_rt_last_error;
    api.session_create = planish_rt_session_create;
    api.session_destroy = planish_rt_session_destroy;
    api.find_input = planish_rt_find_input;
    api.find_output = planish_rt_find_output;
    api.set_input = planish_rt_set_input;
    api.run = planish_rt_run;
    api.get_output = planish_rt_get_output;
    api.arena_size = planish_rt_arena_size;
    api.set_arena = planish_rt_set_arena;
    api.truncate_state = planish_rt_truncate_state;
    api.find_entry = planish_rt_find_entry;
    api.select_entry = planish_rt_select_entry;
    api.state_length = planish_rt_state_length;
    api.pool_size = planish_rt_pool_size;
    api.pool_reserve = planish_rt_pool_reserve;
    api.pool_copy = planish_rt_pool_copy;
    api.pool_clear = planish_rt_pool_clear;
    api.read_state = planish_rt_read_state;
    api.write_state = planish_rt_write_state;
    api.checkpoint_state = planish_rt_checkpoint_state;
    api.find_prefix = planish_rt_find_prefix;
    api.find_window_page = planish_rt_find_window_page;
    // A model's first member is its program.
    const auto* program = *reinterpret_cast<const planish_program* const*>(library.model());
    const planish_model_options options{sizeof options, host};
    EXPECT_EQ(planish_rt_model_create(program, &options, &model), PLANISH_OK);
  }
  InstrumentedModel(const InstrumentedModel&) = delete;
  InstrumentedModel& operator=(const InstrumentedModel&) = delete;
  ~InstrumentedModel() { planish_rt_model_destroy(model); }

  planish_api api;
  planish_model* model = nullptr;
};

inline planish_tensor view_of(const HostTensor& tensor) {
  return {const_cast<std::byte*>(tensor.buffer().data()),
          {PLANISH_CPU, 0},
          tensor.rank(),
          {PLANISH_FLOAT, 32, 1},
          tensor.shape().data()};
}

}  // namespace planish::test
