// A KV cache whose past and present the caller binds to one buffer.
#include "compiler/driver/small_model.h"
#include "ir/graph/update_cache.h"
#include "support/attention_cases.h"

namespace planish::test {

TEST(SharedCache, OnlyTheNewRowsAreWritten) {
  Case made(1);
  const graph::Value cache =
      made.input(HostTensor::of(ElementType::f32, {1, 2, 4, 1}, std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8}));
  const graph::Value rows = made.input(HostTensor::of(ElementType::f32, {1, 2, 1, 1}, std::vector<float>{-1, -2}));
  made.output(ops::update_cache(cache, rows, integer_input(made, {1}, {1}), 2, 4, ops::CacheUpdate::append));
  const compiler::Artifact artifact = compiler::compile(*made.graph, {});
  const run::Library library(artifact.library);
  run::Session session(library, 1);
  session.set_inputs(made.inputs);
  session.run();
  const HostTensor apart = session.outputs()[0].tensor;
  EXPECT_TRUE(std::ranges::equal(apart.values<float>(), std::array<float, 8>{1, -1, 0, 0, 5, -2, 0, 0}));

  HostTensor& shared = made.inputs[0].tensor;
  ASSERT_EQ(library.api().set_output(session.handle(), 0, shared.mutable_data(), shared.buffer().size()), PLANISH_OK);
  session.run();
  EXPECT_TRUE(std::ranges::equal(shared.values<float>(), std::array<float, 8>{1, -1, 3, 4, 5, -2, 7, 8}));
}

TEST(SharedCache, APresentThatIsLongerThanItsPastNeedsMemoryOfItsOwn) {
  Case made(1);
  const graph::Value cache = made.input(HostTensor::of(ElementType::f32, {1, 2, 1, 1}, std::vector<float>{1, 2}));
  const graph::Value rows = made.input(HostTensor::of(ElementType::f32, {1, 2, 1, 1}, std::vector<float>{-1, -2}));
  made.output(ops::update_cache(cache, rows, integer_input(made, {1}, {1}), 2, 2, ops::CacheUpdate::append));
  const compiler::Artifact artifact = compiler::compile(*made.graph, {});
  const run::Library library(artifact.library);
  run::Session session(library, 1);
  HostTensor room = HostTensor::of(ElementType::f32, {4}, std::vector<float>{1, 2, 0, 0});
  made.inputs[0].tensor = HostTensor(ElementType::f32, {1, 2, 1, 1}, room.buffer().slice(0, 2 * sizeof(float)));
  session.set_inputs(made.inputs);
  void* memory = const_cast<std::byte*>(room.buffer().data());
  ASSERT_EQ(library.api().set_output(session.handle(), 0, memory, room.buffer().size()), PLANISH_OK);
  EXPECT_EQ(library.api().run(session.handle()), PLANISH_INVALID_ARGUMENT);
  EXPECT_TRUE(std::ranges::equal(room.values<float>(), std::array<float, 4>{1, 2, 0, 0}));
}

}  // namespace planish::test
