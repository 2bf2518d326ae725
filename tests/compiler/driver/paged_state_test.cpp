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

  /// For a refusal by the runtime, which the interpreter does not model.
  void expect_guarded(planish_status status, const std::string& part) const {
    EXPECT_EQ(status, PLANISH_INVALID_ARGUMENT);
    EXPECT_NE(std::string(library.api().last_error()).find(part), std::string::npos) << library.api().last_error();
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
  library.check(library.api().pool_reserve(session.handle(), PLANISH_PAGES, 12));
  interpreted.pool_sizes[StatePool::pages] = 12;
  run_both(batch({63, 64, 65, 130}, {0, 0, 0, 1}, {11, 7, -1, 5, 6, 10}));
  // The rows went where the table says, whatever the interpreter does.
  const HostTensor values = session.states().at(1).tensor;
  EXPECT_NE(values.values<float>()[(11 * 3 * 64 + 63) * 11], 0);
  EXPECT_EQ(values.values<float>()[(11 * 3 * 64 + 62) * 11], 0);
  EXPECT_NE(values.values<float>()[(10 * 3 * 64 + 2) * 11], 0);

  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  for (const std::int64_t wild : {std::int64_t{-1}, std::int64_t{12}, kHuge, -kHuge}) {
    expect_refusal(batch({64}, {0}, {5, wild, 0, 0}), "names a page that the session does not have");
    expect_refusal(batch({64}, {0}, {wild, 6, 0, 0}), "names a page that the session does not have");
    expect_refusal(batch({0}, {wild}, {5, 6}), "not a row of the block table");
    expect_refusal(batch({wild == 12 ? 64 : wild}, {0}, {5, 6}), "past the block table");
  }
  expect_refusal(batch({0}, {0}, {}), "the block table is empty");
  expect_refusal(batch({0, 0}, {1, 0}, {5, 6}), "out of order");
  expect_refusal(batch({0, 2}, {0, 0}, {5, 6}), "out of order");
  expect_refusal(batch({5, 5}, {0, 1}, {8, 8}), "two rows are written to the same place");

  library.check(library.api().truncate_state(session.handle(), 0));
  interpreted = {};
  session.select_entry("main");
  run_both({{"x", verify::random_tensor(random, ElementType::f32, {65, 3, 11})}});
}

TEST_P(PagedState, KeepsTheOwnSequenceAndABatchApart) {
  const planish_api& api = library.api();
  planish_session* handle = session.handle();
  const auto own = [&](std::int64_t count) -> std::vector<NamedTensor> {
    return {{"x", verify::random_tensor(random, ElementType::f32, {count, 3, 11})}};
  };
  const auto attempt = [&](const std::string& entry, const std::vector<NamedTensor>& inputs) {
    session.select_entry(entry);
    session.set_inputs(inputs);
    return api.run(handle);
  };
  const auto succeed = [&](const std::string& entry, const std::vector<NamedTensor>& inputs) {
    session.select_entry(entry);
    run_both(inputs);
  };
  library.check(api.pool_reserve(handle, PLANISH_PAGES, 5));
  interpreted.pool_sizes[StatePool::pages] = 5;

  // The own sequence stops short of a page that a batch has written.
  succeed("batch", batch({0, 1}, {0, 0}, {2, -1}));
  expect_guarded(attempt("main", own(129)), "own sequence needs page 2");
  succeed("main", own(128));
  expect_guarded(attempt("main", own(1)), "own sequence needs page 2");

  // Nothing else writes or names the own sequence's pages. A table's unused entries do not count.
  const std::string is_own = "page 1 holds the session's own sequence; use one from 2 on";
  const std::vector<std::byte> page(api.info->states[0]->bytes);
  expect_guarded(attempt("batch", batch({0}, {1}, {2, 1})), is_own);
  expect_guarded(attempt("batch", batch({64}, {0}, {1, 3, 0, 0})), is_own);
  expect_guarded(api.pool_copy(handle, PLANISH_PAGES, 1, 2), is_own);
  expect_guarded(api.pool_clear(handle, PLANISH_PAGES, 1), is_own);
  expect_guarded(api.write_state(handle, 0, 1, page.data(), page.size()), is_own);
  succeed("batch", batch({2}, {0}, {2, 1, 0, 0}));

  // Going back gives up the pages past the new length, and pool_clear gives one back.
  library.check(api.truncate_state(handle, 64));
  interpreted.length = 64;
  succeed("batch", batch({0}, {0}, {1, -1}));
  expect_guarded(attempt("main", own(1)), "own sequence needs page 1");
  library.check(api.pool_clear(handle, PLANISH_PAGES, 1));
  library.check(attempt("main", own(1)));

  // A reset empties the batch's pages too, so a sequence in them can start again but cannot go on.
  library.check(api.truncate_state(handle, 0));
  library.check(api.pool_reserve(handle, PLANISH_PAGES, 5));
  for (const auto& [name, zeros] : session.states()) interpreted.tensors[name] = zeros;
  library.check(api.pool_copy(handle, PLANISH_PAGES, 3, 2));
  expect_guarded(attempt("batch", batch({3}, {0}, {2, -1})), "page 2, which truncate_state has emptied");
  expect_guarded(attempt("batch", batch({3}, {0}, {3, -1})), "page 3, which truncate_state has emptied");
  succeed("batch", batch({64, 0}, {0, 1}, {2, 4, 2, -1}));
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
