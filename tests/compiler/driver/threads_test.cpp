#include <cstring>
#include <thread>

#include "compiler/driver/small_model.h"

namespace planish::test {

TEST(Threads, SessionsShareOneModel) {
  const Case model = small_model();
  const compiler::Artifact artifact = compiler::compile(*model.graph, {});
  const run::Library library(artifact.library);
  const InstrumentedModel shared(library);
  const planish_api& api = shared.api;

  const auto work = [&](int number) {
    const std::vector<NamedTensor> inputs = small_inputs(number, 1 + number % 3, 9 + number);
    run::Session alone(library, 1);
    ASSERT_LT(error_of_run(alone, model, inputs), 1e-5);
    const HostTensor expected = alone.outputs()[0].tensor;

    const planish_session_options options{sizeof options, 1 + number % 4};
    planish_session* session = nullptr;
    ASSERT_EQ(api.session_create(shared.model, &options, &session), PLANISH_OK);
    for (int round = 0; round < 50; ++round) {
      planish_tensor view;
      // Each thread has its own last error.
      EXPECT_NE(api.get_output(session, 1 + number, &view), PLANISH_OK);
      for (int i = 0; i < 2; ++i) EXPECT_EQ(api.set_input(session, i, &(view = view_of(inputs[i].tensor))), PLANISH_OK);
      EXPECT_EQ(api.run(session), PLANISH_OK);
      ASSERT_EQ(api.get_output(session, 0, &view), PLANISH_OK);
      EXPECT_EQ(std::memcmp(view.data, expected.buffer().data(), expected.buffer().size()), 0);
      EXPECT_EQ(api.last_error(), fmt::format("there is no output {}; the model has 1", 1 + number));
    }
    api.session_destroy(session);
  };
  std::vector<std::jthread> threads(8);
  for (int number = 0; number < 8; ++number) threads[number] = std::jthread(work, number);
}

TEST(Threads, CompileAtTheSameTime) {
  const auto work = [](int seed) {
    const Case model = small_model(seed);
    const run::Library library(compiler::compile(*model.graph, {}).library);
    run::Session session(library, 1);
    EXPECT_LT(error_of_run(session, model, model.inputs), 1e-5);
  };
  const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
}

}  // namespace planish::test
