#include "ir/graph/sequences.h"

#include <array>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"

namespace planish::graph {
namespace {

constexpr std::array<std::string_view, 5> kSequenceInputNames{"positions", "sequences", "block_table", "slots",
                                                              "window_table"};

}  // namespace

SequenceInput role_of(Value sequence_input) {
  const auto& name = sequence_input.node().get(kNameAttr);
  return static_cast<SequenceInput>(std::ranges::find(kSequenceInputNames, name) - kSequenceInputNames.begin());
}

std::vector<NamedValue> sequence_inputs(const Graph& graph) {
  std::vector<NamedValue> inputs;
  for (const Node& node : graph.nodes()) {
    if (node.op == &ops::kSequenceInput) inputs.push_back({node.get(kNameAttr), node.output()});
  }
  std::ranges::sort(inputs, {}, [](const NamedValue& input) { return role_of(input.value); });
  // Two calls of sequence_rows with different counts would leave the session's length undefined.
  PLANISH_CHECK(std::ranges::adjacent_find(inputs, {}, &NamedValue::name) == inputs.end());
  return inputs;
}

std::vector<NamedValue> batched_inputs(const Graph& graph) {
  std::vector<NamedValue> inputs = graph.inputs();
  std::ranges::copy(sequence_inputs(graph), std::back_inserter(inputs));
  return inputs;
}

}  // namespace planish::graph

namespace planish::ops {

using namespace graph;

namespace {

Value add_sequence_input(Graph& graph, SequenceInput role, const Shape& shape) {
  const std::string name(kSequenceInputNames.at(static_cast<std::size_t>(role)));
  return graph.add({&kSequenceInput, {}, {{kNameAttr, name}, {kShapeAttr, shape}}}).output();
}

std::array<std::string, 4> faults_of_rows() {
  return {"a sequence number is not a row of the block table",
          fmt::format("a position is negative or past the block table, whose blocks hold {} each", kPagePositions),
          "the rows are out of order; give the sequences in rising order, each with consecutive positions",
          "the block table names a page that the session does not have; reserve it first"};
}

constexpr const char* kNoWindowPage =
    "the window table names a window page that the session does not have; reserve it first";

/// All conditions are over [rows, blocks], so that one kernel tests them.
void check_rows(const SequenceRows& rows) {
  Graph& graph = rows.positions.graph();
  const Dim count = rows.positions.dim(0);
  const Dim blocks = rows.block_table.dim(1);
  graph.require_at_most(min(count, 1), min(rows.block_table.dim(0), blocks), "the block table is empty");
  const Value positions = along(rows.positions, 0, 2);
  const Value sequences = along(rows.sequences, 0, 2);
  const Value numbers = along(iota(graph, count), 0, 2);
  const Value sequences_before = take(sequences, numbers - 1, 0);
  const Value continues = equal(sequences, sequences_before) & equal(positions, take(positions, numbers - 1, 0) + 1);
  const Value is_unused = less(positions, along(iota(graph, blocks), 1, 2) * kPagePositions);
  const Value has_page = is_index_below(take(rows.block_table, sequences, 0), pool_size(graph, StatePool::pages));
  const auto [no_sequence, no_block, out_of_order, no_page] = faults_of_rows();
  check({{is_index_below(sequences, rows.block_table.dim(0)), no_sequence},
         {is_index_below(positions, blocks * kPagePositions), no_block},
         {equal(numbers, 0) | less(sequences_before, sequences) | continues, out_of_order},
         {is_unused | has_page, no_page}});
}

bool has_role(Value value, SequenceInput role) {
  if (value.is(kReshape)) value = value.node().inputs[0];
  return value.is(kSequenceInput) && role_of(value) == role;
}

/// Recognises the results of `places_in_pages`.
bool writes_at_own_positions(const Node& write) {
  if (write.inputs.size() < 4) return false;
  const Value pages = write.inputs[2];
  const Value offsets = write.inputs[3];
  const bool has_window = state_type(write.output()).pool == StatePool::window_pages;
  const SequenceInput table = has_window ? SequenceInput::window_table : SequenceInput::block_table;
  return pages.is(kTake) && has_role(pages.node().inputs[0], table) && offsets.is(kSub) &&
         has_role(offsets.node().inputs[0], SequenceInput::positions);
}

}  // namespace

const OpDef kSequenceInput{
    .name = "sequence_input",
    .kind = OpKind::source,
    .earliest_stage = ValueStage::run,
    .infer = [](const Node& node) -> std::vector<TensorType> { return {{ElementType::i64, node.get(kShapeAttr)}}; },
    // The reference is what the session supplies in the plain entry.
    .reference =
        [](const ReferenceCall& call) {
          const SequenceInput role = role_of(call.node.output());
          Extents numbers(element_count(call.shape()));
          if (role == SequenceInput::positions) std::iota(numbers.begin(), numbers.end(), call.sizes.at(kPast));
          if (role == SequenceInput::block_table || role == SequenceInput::window_table)
            std::iota(numbers.begin(), numbers.end(), 0);
          return std::vector{HostTensor::of(ElementType::i64, call.shape(), numbers)};
        },
};

SequenceRows sequence_rows(Graph& graph, const Dim& count) {
  PLANISH_CHECK(!graph.is_region() && (count.is_constant() || count.symbol_name()) && !graph.is_data_dependent(count));
  graph.declare_size(kSequenceCount, 1);
  graph.declare_size(kBlockCount, 1);
  const std::string label = std::exchange(graph.label, "inputs");
  const SequenceRows rows{
      add_sequence_input(graph, SequenceInput::positions, {count}),
      add_sequence_input(graph, SequenceInput::sequences, {count}),
      add_sequence_input(graph, SequenceInput::block_table, {Dim::symbol(kSequenceCount), Dim::symbol(kBlockCount)})};
  check_rows(rows);
  graph.label = label;
  return rows;
}

SequenceRows in_window_pages(const SequenceRows& rows, std::int64_t window) {
  Graph& graph = rows.positions.graph();
  const std::string label = std::exchange(graph.label, "inputs");
  const Value table = add_sequence_input(graph, SequenceInput::window_table, rows.block_table.shape());
  const Value distances = along(rows.positions, 0, 2) - along(iota(graph, table.dim(1)), 1, 2) * kPagePositions;
  const Value is_seen = is_index_below(distances, window + kPagePositions - 1);
  const Value pages = take(table, along(rows.sequences, 0, 2), 0);
  check(logical_not(is_seen) | is_index_below(pages, pool_size(graph, StatePool::window_pages)), kNoWindowPage);
  graph.label = label;
  return {rows.positions, rows.sequences, table};
}

std::set<std::string> faults_of_unsound_rows(const Graph& graph) {
  const std::array of_rows = faults_of_rows();
  std::set<std::string> faults(of_rows.begin(), of_rows.end());
  faults.insert(kNoWindowPage);
  for (const StatePool pool : {StatePool::pages, StatePool::window_pages}) {
    const auto writes_elsewhere = [&](const Node* node) {
      return node->op == &kWriteRows && state_type(node->output()).pool == pool && !writes_at_own_positions(*node);
    };
    if (std::ranges::none_of(live_nodes(graph), writes_elsewhere))
      std::ranges::copy(faults_of_places(pool), std::inserter(faults, faults.end()));
  }
  return faults;
}

Value sequence_starts(const SequenceRows& rows) {
  const Value numbers = iota(rows.positions.graph(), rows.block_table.dim(0) + 1);
  return flatten(sum(cast(less(along(rows.sequences, 1, 2), along(numbers, 0, 2)), ElementType::i64), {1}));
}

Value sequence_slots(const SequenceRows& rows) {
  Graph& graph = rows.positions.graph();
  const std::string label = std::exchange(graph.label, "inputs");
  const Value slots = add_sequence_input(graph, SequenceInput::slots, {rows.block_table.dim(0)});
  check(is_index_below(slots, pool_size(graph, StatePool::slots)),
        "a sequence has a slot that the session does not have; reserve it first");
  graph.label = label;
  return slots;
}

RowPlaces places_in_pages(const SequenceRows& rows) {
  const Value blocks = rows.positions / kPagePositions;
  const Value entries = rows.sequences * size_as(rows.positions.graph(), rows.block_table.dim(1)) + blocks;
  return {gather(flatten(rows.block_table), entries), rows.positions - blocks * kPagePositions};
}

Value sequence_lengths(const SequenceRows& rows) {
  const Value none = filled(rows.positions.graph(), ElementType::i64, {rows.block_table.dim(0)}, 0);
  return gather(scatter(none, rows.sequences, rows.positions + 1, Reduction::max), rows.sequences);
}

Dim past_length(Graph& graph) {
  graph.declare_size(kPast, 0);
  return Dim::symbol(kPast);
}

}  // namespace planish::ops
