// Writes into pages: compiled code against the interpreter, the checks of their places, and what cannot be in place.
#include "compiler/driver/small_model.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/sequences.h"

namespace planish::test {
namespace {

using graph::StatePool;

HostTensor integers(const Extents& values, const Extents& shape = {}) {
  return HostTensor::of(ElementType::i64, shape.empty() ? Extents{std::ssize(values)} : shape, values);
}

/// Writes its rows into two states, laid out as keys and values are, and returns the maximum of each page of the
/// second.
struct PagedModel {
  PagedModel() {
    const graph::Value x = graph.add_input("x", {ElementType::f32, {Dim::symbol("n"), 3, 11}});
    const ops::RowPlaces places = ops::places_in_pages(ops::sequence_rows(graph, x.dim(0)));
    ops::commit_state(ops::write_rows(
        ops::declare_state(graph, "keys", StatePool::pages, {ElementType::f16, {3, 11, 64}}), x, places, 3));
    const graph::Value values = ops::write_rows(
        ops::declare_state(graph, "values", StatePool::pages, {ElementType::f32, {3, 64, 11}}), x * 2, places, 2);
    ops::commit_state(values);
    graph.add_output("largest", ops::reduce(graph::Reduction::max, values, {1, 2, 3}));
  }

  graph::Graph graph;
};

class PagedState : public testing::TestWithParam<const char*> {
 protected:
  std::vector<NamedTensor> batch(const Extents& positions, const Extents& sequences, const Extents& table) {
    return {{"x", verify::random_tensor(random, ElementType::f32, {std::ssize(positions), 3, 11})},
            {"positions", integers(positions)},
            {"sequences", integers(sequences)},
            {"block_table", integers(table, {2, std::ssize(table) / 2})}};
  }

  static std::vector<HostTensor> tensors_of(const std::vector<NamedTensor>& inputs) {
    std::vector<HostTensor> tensors(inputs.size());
    std::ranges::transform(inputs, tensors.begin(), &NamedTensor::tensor);
    return tensors;
  }

  void expect_same_states() const {
    for (const NamedTensor& state : session.states())
      EXPECT_EQ(verify::compare(state, interpreted.tensors.at(state.name)).error, 0) << state.name;
  }

  void run_both(const std::vector<NamedTensor>& inputs) {
    session.set_inputs(inputs);
    session.run();
    const HostTensor expected = interpret(model.graph, tensors_of(inputs), interpreted).at(0);
    EXPECT_EQ(verify::compare(session.outputs().at(0), expected).error, 0);
    expect_same_states();
  }

  void expect_refusal(const std::vector<NamedTensor>& inputs, const std::string& part) {
    session.set_inputs(inputs);
    EXPECT_EQ(library.api().run(session.handle()), PLANISH_INVALID_ARGUMENT);
    EXPECT_NE(std::string(library.api().last_error()).find(part), std::string::npos) << library.api().last_error();
    EXPECT_THROW(interpret(model.graph, tensors_of(inputs), interpreted), UserError);
    expect_same_states();
  }

  Random random{1};
  PagedModel model;
  run::Library library{compiler::compile(model.graph, {{find_target(GetParam())}}).library};
  run::Session session{library, 3};
  graph::SessionState interpreted;
};

TEST_P(PagedState, FollowsTheInterpreterAndRefusesBadPlaces) {
  for (const std::int64_t count : {1, 62, 1, 1, 0, 200, 1, 1, 1})
    run_both({{"x", verify::random_tensor(random, ElementType::f32, {count, 3, 11})}});
  EXPECT_EQ(interpreted.pool_sizes.at(StatePool::pages), 5);

  session.select_entry("batch");
  library.check(library.api().pool_reserve(session.handle(), PLANISH_PAGES, 7));
  interpreted.pool_sizes[StatePool::pages] = 7;
  run_both(batch({63, 64, 65, 130}, {0, 0, 0, 1}, {6, 2, -1, 0, 1, 5}));
  // The rows went where the table says, whatever the interpreter does.
  const HostTensor values = session.states().at(1).tensor;
  EXPECT_NE(values.values<float>()[(6 * 3 * 64 + 63) * 11], 0);
  EXPECT_EQ(values.values<float>()[(6 * 3 * 64 + 62) * 11], 0);
  EXPECT_NE(values.values<float>()[(5 * 3 * 64 + 2) * 11], 0);

  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  for (const std::int64_t wild : {std::int64_t{-1}, std::int64_t{7}, kHuge, -kHuge}) {
    expect_refusal(batch({64}, {0}, {0, wild, 0, 0}), "names a page that the session does not have");
    expect_refusal(batch({64}, {0}, {wild, 1, 0, 0}), "names a page that the session does not have");
    expect_refusal(batch({0}, {wild}, {0, 1}), "not a row of the block table");
    expect_refusal(batch({wild == 7 ? 64 : wild}, {0}, {0, 1}), "past the block table");
  }
  expect_refusal(batch({0}, {0}, {}), "the block table is empty");
  expect_refusal(batch({0, 0}, {1, 0}, {0, 1}), "out of order");
  expect_refusal(batch({0, 2}, {0, 0}, {0, 1}), "out of order");
  expect_refusal(batch({5, 5}, {0, 1}, {3, 3}), "two rows are written to the same place");

  library.check(library.api().truncate_state(session.handle(), 0));
  interpreted = {};
  session.select_entry("main");
  run_both({{"x", verify::random_tensor(random, ElementType::f32, {65, 3, 11})}});
}

INSTANTIATE_TEST_SUITE_P(Devices, PagedState, testing::Values("native", "opencl"));

TEST(StateMemory, GrowsOneStateAtATime) {
  struct Usage {
    std::size_t now = 0;
    std::size_t most = 0;
  } usage;
  const planish_host host{sizeof host, &usage,
                          [](void* user, std::size_t bytes) {
                            auto& counts = *static_cast<Usage*>(user);
                            counts.most = std::max(counts.most, counts.now += bytes);
                            return std::malloc(bytes);
                          },
                          [](void* user, void* memory, std::size_t bytes) {
                            static_cast<Usage*>(user)->now -= bytes;
                            std::free(memory);
                          }};
  {
    const run::Library library(compiler::compile(PagedModel().graph, {}).library, "", &host);
    const run::Session session(library);
    library.check(library.api().pool_reserve(session.handle(), PLANISH_PAGES, 10));
    EXPECT_EQ(usage.now, 10U * 3 * 11 * 64 * (2 + 4));
    library.check(library.api().pool_reserve(session.handle(), PLANISH_PAGES, 11));
    EXPECT_EQ(usage.most - usage.now, 10U * 3 * 11 * 64 * 4);
  }
  EXPECT_EQ(usage.now, 0U);
}

TEST(InPlaceWrites, AreRefusedWhereTheyWouldChangeTheResult) {
  using Use = std::function<void(graph::Graph&, graph::Value first, graph::Value second, graph::Value places)>;
  const auto refusal = [](StatePool pool, const Use& use) -> std::string {
    graph::Graph graph;
    const graph::Value rows = graph.add_input("rows", {ElementType::f32, {1, 4}});
    const graph::Value places = graph.add_input("places", {ElementType::i64, {1}});
    const graph::Value first = ops::declare_state(graph, "s", pool, {ElementType::f32, {4}});
    use(graph, first, ops::write_rows(first, rows, {places}), places);
    try {
      kernels::lower(graph, compiler::Options().code);
    } catch (const UserError& error) {
      return error.what();
    }
    return "";
  };
  const auto reads = [](bool old, bool commits = true) -> Use {
    return [=](graph::Graph& graph, graph::Value first, graph::Value second, graph::Value places) {
      if (commits) ops::commit_state(second);
      graph.add_output("y", ops::gather(old ? first : second, places));
    };
  };
  const Use forks = [](graph::Graph& graph, graph::Value first, graph::Value second, graph::Value places) {
    ops::commit_state(ops::write_rows(first, ops::filled(graph, ElementType::f32, {1, 4}, 1), {places}));
    graph.add_output("y", ops::gather(second, places));
  };
  const Use moves_within = [](graph::Graph&, graph::Value, graph::Value second, graph::Value places) {
    ops::commit_state(ops::write_rows(second, ops::slice(second, 0, 0, 1), {places}));
  };
  EXPECT_EQ(refusal(StatePool::pages, reads(false)), "");
  EXPECT_EQ(refusal(StatePool::slots, reads(true)), "");
  EXPECT_NE(refusal(StatePool::pages, reads(true)).find("use only the latest version"), std::string::npos);
  EXPECT_NE(refusal(StatePool::slots, reads(false)).find("read only the first version"), std::string::npos);
  EXPECT_NE(refusal(StatePool::pages, reads(false, false)).find("must be committed"), std::string::npos);
  EXPECT_NE(refusal(StatePool::pages, forks), "");
  EXPECT_NE(refusal(StatePool::pages, moves_within), "");
}

}  // namespace
}  // namespace planish::test
