// Sliding windows and recurrent layers: what a session keeps of them, and how it goes back.
#include <numeric>

#include "base/random.h"
#include "compiler/driver/small_model.h"
#include "ir/graph/arithmetic.h"
#include "ir/layers/attention.h"
#include "ir/layers/recurrent.h"

namespace planish::test {
namespace {

using graph::Value;

constexpr std::int64_t kLongest = 1500;
constexpr std::int64_t kFeatures = 4 * 36;
constexpr std::int64_t kWindow = 70;

enum class Memory : std::uint8_t { window, recurrent, both };

Case remembering(Memory memory) {
  Case made(1);
  made.sizes["n"] = kLongest;
  const Value flat = made.input({Dim::symbol("n"), kFeatures});
  const layers::SequenceRows rows = ops::sequence_rows(*made.graph, flat.dim(0));
  const auto in_heads = [&](Value x) { return ops::reshape(x, {flat.dim(0), 4, kFeatures / 4}); };
  Value x = in_heads(flat);
  if (memory != Memory::window) {
    x = in_heads(layers::causal_convolution("taps", flat, made.weight({kFeatures, 4}), rows));
    const auto keys = [&](std::int64_t first) { return ops::slice(ops::slice(x, 1, first, 2), 2, 0, 7) * 0.1; };
    const auto gate = [&](std::int64_t feature) { return ops::sigmoid(ops::pick(x, 2, feature)); };
    x = layers::gated_delta_rule("matrices", {keys(0), keys(2), x, gate(0) * -0.1, gate(1)}, rows);
  }
  if (memory != Memory::recurrent) {
    const Value keys = ops::slice(x, 1, 0, 2);
    x = layers::cached_attention("near", x, keys, keys, rows, {.scale = 0.1, .window = kWindow}) +
        layers::cached_attention("nearer", x, keys, keys, rows, {.scale = 0.1, .window = 3});
  }
  made.output(x);
  return made;
}

class Checkpoints : public testing::TestWithParam<Memory> {
 protected:
  void SetUp() override {
    session.set_inputs(model.inputs);
    session.run();
    whole = session.outputs()[0].tensor;
    library.check(api.truncate_state(handle, 0));
  }

  static HostTensor rows_of(const HostTensor& all, const Extents& positions) {
    std::vector<float> values;
    for (const std::int64_t position : positions)
      std::ranges::copy(all.values<float>().subspan(position * kFeatures, kFeatures), std::back_inserter(values));
    return HostTensor::of(ElementType::f32, {std::ssize(positions), kFeatures}, values);
  }
  static Extents range(std::int64_t first, std::int64_t count) {
    Extents numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
  }

  /// Runs the input's rows at `positions`, and compares the bits with those of one run over all rows.
  bool gives_same_bits(const Extents& positions) {
    session.set_inputs({{"in0", rows_of(model.inputs[0].tensor, positions)}});
    session.run();
    return std::ranges::equal(session.outputs()[0].tensor.values<float>(), rows_of(whole, positions).values<float>());
  }
  std::int64_t prefix_within(std::int64_t length) const {
    library.check(api.find_prefix(handle, length, &length));
    return length;
  }
  std::int64_t window_pages() const {
    std::int64_t count = 0;
    library.check(api.pool_size(handle, PLANISH_WINDOW_PAGES, &count));
    return count;
  }

  Case model = remembering(GetParam());
  compiler::Artifact artifact = compiler::compile(*model.graph, {});
  run::Library library{artifact.library};
  const planish_api& api = library.api();
  run::Session session{library, 2, PLANISH_SESSION_WINDOW_POOL};
  planish_session* handle = session.handle();
  HostTensor whole;
};

TEST_P(Checkpoints, ASequenceInPartsKeepsOnlyItsWindow) {
  for (std::int64_t first = 0, count = 1; first + count <= kLongest; first += count, count = count * 7 % 41)
    ASSERT_TRUE(gives_same_bits(range(first, count))) << first;
  // The window and the new rows can touch three pages, and one stays behind them.
  if (GetParam() != Memory::recurrent) {
    EXPECT_EQ(window_pages(), 4);
  }
  EXPECT_EQ(prefix_within(1000), 0);
  EXPECT_EQ(api.truncate_state(handle, 1000), PLANISH_INVALID_ARGUMENT);
  EXPECT_NE(std::string(api.last_error()).find("no checkpoint there; keep 0"), std::string::npos);
}

TEST_P(Checkpoints, GoingBackAtRandomGivesTheSameBits) {
  Random random(2);
  std::int64_t length = 0;
  for (int turn = 0; turn < 150; ++turn) {
    if (length == kLongest || random.below(6) == 0) {
      length = prefix_within(length - random.below(1 + (random.below(2) == 0 ? length : length / 10)));
      library.check(api.truncate_state(handle, length));
    }
    if (random.below(3) > 0) library.check(api.checkpoint_state(handle, 5, turn % 7 == 0 ? 1 : 0));
    const std::int64_t count = std::min(kLongest - length, 1 + random.below(random.below(2) == 0 ? 3 : 150));
    ASSERT_TRUE(count == 0 || gives_same_bits(range(length, count))) << "turn " << turn;
    length += count;
  }
}

TEST_P(Checkpoints, AreSpreadOverTheSequenceAndStayAtAFork) {
  for (std::int64_t first = 0; first < kLongest; first += 50) {
    library.check(api.checkpoint_state(handle, 8, first == 50 ? 1 : 0));
    ASSERT_TRUE(gives_same_bits(range(first, 50)));
  }
  for (std::int64_t length = 0; length <= kLongest; ++length)
    ASSERT_LE(length - prefix_within(length), kLongest / 3) << length;
  EXPECT_GE(prefix_within(60), 50);
  EXPECT_EQ(api.checkpoint_state(handle, 0, 0), PLANISH_INVALID_ARGUMENT);
}

TEST_P(Checkpoints, ABatchForksTheOwnSequenceAndStartsOthersInUsedMemory) {
  const bool has_window = GetParam() != Memory::recurrent;
  const bool has_slots = GetParam() != Memory::window;
  for (std::int64_t first = 0; first < 400; first += 100) ASSERT_TRUE(gives_same_bits(range(first, 100)));
  library.check(api.pool_reserve(handle, PLANISH_PAGES, 30));
  library.check(api.pool_reserve(handle, PLANISH_WINDOW_PAGES, 13));
  library.check(api.pool_reserve(handle, PLANISH_SLOTS, 4));
  for (const std::int64_t slot : {1, 2, 3}) library.check(api.pool_copy(handle, PLANISH_SLOTS, slot, 0));
  Extents windows(3 * 7, -1);
  for (std::int64_t block = 5; block < 7 && has_window; ++block) {
    std::int64_t page = -1;
    library.check(api.find_window_page(handle, block * 64, &page));
    library.check(api.pool_copy(handle, PLANISH_WINDOW_PAGES, windows[block] = block + 5, page));
  }
  windows[2 * 7] = 12;

  session.select_entry("batch");
  const auto give = [&](const std::string& name, const Extents& shape, const Extents& numbers) {
    session.set_inputs({{name, HostTensor::of(ElementType::i64, shape, numbers)}});
  };
  // The second sequence has no rows, and the third starts afresh.
  const Extents positions{400, 401, 0, 1, 2, 3, 4};
  give("positions", {7}, positions);
  give("sequences", {7}, {0, 0, 2, 2, 2, 2, 2});
  give("block_table", {3, 7}, range(7, 21));
  if (has_slots) give("slots", {3}, {3, 1, 2});
  if (has_window) give("window_table", {3, 7}, windows);
  EXPECT_TRUE(gives_same_bits(positions));
  if (has_window) {
    for (const std::int64_t page : {-1, 0}) {
      windows[5] = page;
      give("window_table", {3, 7}, windows);
      EXPECT_EQ(api.run(handle), PLANISH_INVALID_ARGUMENT);
      EXPECT_NE(std::string(api.last_error()).find("window page"), std::string::npos) << api.last_error();
    }
  }
  session.select_entry("main");
  EXPECT_TRUE(gives_same_bits(range(400, 700)));
}

TEST(SlidingWindows, WithoutAPoolOfTheirOwnKeepEveryPosition) {
  const Case model = remembering(Memory::window);
  const compiler::Artifact artifact = compiler::compile(*model.graph, {});
  const run::Library library(artifact.library);
  run::Session session(library, 1);
  for (int turn = 0; turn < 2; ++turn) {
    session.set_inputs(model.inputs);
    session.run();
  }
  EXPECT_EQ(library.api().truncate_state(session.handle(), 100), PLANISH_OK);
  for (const planish_state_info* state : std::span(library.api().info->states, library.api().info->num_states))
    EXPECT_EQ(state->pool, PLANISH_PAGES);
}

INSTANTIATE_TEST_SUITE_P(Memories, Checkpoints, testing::Values(Memory::window, Memory::recurrent, Memory::both));

}  // namespace
}  // namespace planish::test
