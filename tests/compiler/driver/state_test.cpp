// What a session carries from run to run.
#include "compiler/driver/small_model.h"
#include "ir/layers/attention.h"

namespace planish::test {
namespace {

constexpr std::int64_t kPositions = 400;
constexpr std::int64_t kHeads = 6;
constexpr std::int64_t kLength = 16;

class State : public testing::Test {
 protected:
  static Case attention() {
    Case made(1);
    made.sizes["n"] = kPositions;
    const graph::Value x = made.input({Dim::symbol("n"), kHeads, kLength});
    const graph::Value keys = ops::slice(x, 1, 0, 2);
    const graph::Value values = ops::slice(x, 1, 2, 2);
    made.graph->require_at_most(ops::past_length(*made.graph) + x.dim(0), kPositions, "the context is full");
    const layers::SequenceRows rows = ops::sequence_rows(*made.graph, x.dim(0));
    made.output(ops::add(layers::cached_attention("a", x, keys, values, rows, {}),
                         layers::cached_attention("b", x, values, keys, rows, {.window = 70})));
    return made;
  }

  static HostTensor rows_of(const HostTensor& all, std::int64_t first, std::int64_t count) {
    const std::size_t bytes = byte_size(ElementType::f32, {kHeads, kLength});
    return {ElementType::f32, {count, kHeads, kLength}, all.buffer().slice(first * bytes, count * bytes)};
  }

  /// Feeds those positions, and expects what one run over all of them gives.
  void expect_right_part(run::Session& session, std::int64_t first, std::int64_t count) const {
    session.set_inputs({{"in0", rows_of(model.inputs[0].tensor, first, count)}});
    session.run();
    const HostTensor actual = session.outputs()[0].tensor;
    const std::span<const float> expected = whole.values<float>().subspan(first * kHeads * kLength);
    for (std::size_t i = 0; i < actual.values<float>().size(); ++i)
      ASSERT_NEAR(actual.values<float>()[i], expected[i], 1e-5) << "after " << first << " positions";
  }

  void SetUp() override {
    run::Session session(library, 1);
    session.set_inputs(model.inputs);
    session.run();
    ASSERT_LT(verify::compare_with_reference(*model.graph, model.inputs, session.outputs())[0].error, 1e-5);
    whole = session.outputs()[0].tensor;
  }

  Case model = attention();
  compiler::Artifact artifact = compiler::compile(*model.graph, {});
  run::Library library{artifact.library};
  HostTensor whole;
};

TEST_F(State, PartsOfAnySizeGiveTheWhole) {
  run::Session session(library, 3);
  std::int64_t first = 0;
  for (const std::int64_t count : {1, 62, 1, 1, 2, 190, 1, 135, 1, 6}) {
    expect_right_part(session, first, count);
    first += count;
  }
}

TEST_F(State, TruncationForgetsAndSessionsAreApart) {
  run::Session session(library, 2);
  run::Session other(library, 1);
  expect_right_part(session, 0, 100);
  expect_right_part(other, 0, 7);
  const std::vector<float> wild(30 * kHeads * kLength, std::numeric_limits<float>::quiet_NaN());
  session.set_inputs({{"in0", HostTensor::of(ElementType::f32, {30, kHeads, kLength}, wild)}});
  session.run();
  ASSERT_EQ(library.api().truncate_state(session.handle(), 90), PLANISH_OK);
  expect_right_part(session, 90, 1);
  expect_right_part(session, 91, 13);
  expect_right_part(other, 7, 1);
  EXPECT_EQ(library.api().truncate_state(session.handle(), 105), PLANISH_INVALID_ARGUMENT);
  EXPECT_EQ(library.api().truncate_state(session.handle(), -1), PLANISH_INVALID_ARGUMENT);
}

TEST_F(State, ARunThatFailsKeepsIt) {
  run::Session session(library, 2);
  expect_right_part(session, 0, 300);
  session.set_inputs({{"in0", rows_of(model.inputs[0].tensor, 0, 101)}});
  EXPECT_NE(library.api().run(session.handle()), PLANISH_OK);
  EXPECT_NE(std::string(library.api().last_error()).find("the context is full"), std::string::npos);
  session.set_inputs({{"in0", rows_of(model.inputs[0].tensor, 0, 5)}});
  library.api().cancel(session.handle());
  EXPECT_EQ(library.api().run(session.handle()), PLANISH_CANCELLED);
  expect_right_part(session, 300, 100);
}

}  // namespace
}  // namespace planish::test
